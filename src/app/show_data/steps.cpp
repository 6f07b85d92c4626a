#include "app/show_data/steps.hpp"

#include <algorithm>

#include <lockstep/core/tensor.hpp>

namespace lockstep::app {
namespace {

bool first_rank_can_read(const std::vector<data::Part>& parts, std::int64_t id) {
  for (const data::Part& part : parts) {
    if (id < part.size) return part.readers.empty() || std::ranges::count(part.readers, 0) > 0;
    id -= part.size;
  }
  return false;
}

bool is_good(const data::Source& source, const data::ExampleKey& key) {
  std::vector<Tensor> fields;
  std::vector<void*> to;
  for (const data::Field& field : source.fields()) fields.emplace_back(field.dtype, field.shape);
  for (Tensor& field : fields) to.push_back(field.bytes().data());
  try {
    source.read(key, to);
    return true;
  } catch (const data::BadExample&) {
    return false;
  }
}

}  // namespace

void list_steps(std::ostream& out, const data::Sampler& sampler, std::int64_t steps) {
  data::Position position = sampler.start();
  for (std::int64_t step = 1; step <= steps && out; ++step) {
    for (int rank = 0; rank < sampler.options().ranks; ++rank) {
      out << "step " << step << ", epoch " << position.epoch() + 1 << ", rank " << rank << ":";
      for (const std::int64_t id : sampler.ids(position, rank)) out << ' ' << id;
      out << '\n';
    }
    sampler.advance(position);
  }
}

std::vector<data::ExampleKey> first_examples(const data::Source& source,
                                             const data::Sampler& sampler, std::size_t count,
                                             bool skip_bad) {
  const std::vector<data::Part> parts = source.parts();
  std::vector<data::ExampleKey> keys;
  for (data::Position position = sampler.start(); position.epoch() == 0;
       sampler.advance(position)) {
    for (int rank = 0; rank < sampler.options().ranks; ++rank) {
      for (const std::int64_t id : sampler.ids(position, rank)) {
        const data::ExampleKey key{.id = id, .seed = sampler.options().seed};
        if (!first_rank_can_read(parts, id) || (skip_bad && !is_good(source, key))) continue;
        keys.push_back(key);
        if (keys.size() == count) return keys;
      }
    }
  }
  return keys;
}

}  // namespace lockstep::app
