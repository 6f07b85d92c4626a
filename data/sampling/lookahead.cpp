#include "data/sampling/lookahead.hpp"

#include <algorithm>

namespace lockstep::data {
namespace {

/// A lead that rides out a few retries, and whose bytes can still wait in memory.
std::int64_t examples_to_announce(const Source& source) {
  std::int64_t bytes = 1;
  for (const Field& field : source.fields()) bytes += static_cast<std::int64_t>(field.bytes());
  bytes = std::max(bytes, source.reading().stored_bytes);
  return std::min<std::int64_t>((128 << 20) / bytes, 8192);
}

}  // namespace

void for_each_example(const Source& source, std::span<const std::int64_t> ids,
                      const std::function<void(std::int64_t id)>& read) {
  Lookahead ahead(source.reading().announce ? std::ssize(ids) : 0, examples_to_announce(source),
                  [&](std::size_t i) {
                    source.will_read({ids[i], ids[i] + 1});
                  });
  for (std::size_t i = 0; i < ids.size(); ++i) {
    ahead.reach(i);
    read(ids[i]);
  }
}

Announcer::Announcer(const Source& source, const Sampler& sampler, Position position,
                     const LoaderOptions& options)
    : source_(source),
      sampler_(sampler),
      options_(options),
      lead_(options.prefetch + 1 +
            examples_to_announce(source) / std::max<std::int64_t>(sampler.largest_share(), 1)),
      position_(std::move(position)) {
  ids_.reserve(sampler.largest_share());
}

void Announcer::begin(std::int64_t step) {
  const std::lock_guard lock(mutex_);
  for (; announced_ < options_.steps && announced_ - step <= lead_; ++announced_) {
    sampler_.advance(position_, options_.rank, ids_);
    for (const std::int64_t id : ids_) {
      const Range window = sampler_.window_of(id);
      const Range ids = window.empty() ? Range{id, id + 1} : window;
      if (std::exchange(last_, ids) != ids) source_.will_read(ids);
    }
  }
}

}  // namespace lockstep::data
