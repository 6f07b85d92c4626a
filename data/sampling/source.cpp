#include <utility>

#include <lockstep/data/source.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/sampling/sources.hpp"

namespace lockstep::data {

void Source::read_label(const ExampleKey& key, void* to) const {
  std::vector<std::vector<std::byte>> unwanted(fields().size() - 1);
  std::vector<void*> destinations;
  for (std::size_t i = 0; i < unwanted.size(); ++i) {
    unwanted[i].resize(fields()[i].bytes());
    destinations.push_back(unwanted[i].data());
  }
  destinations.push_back(to);
  read(key, destinations);
}

SourceWrapper::SourceWrapper(Dataset inner) : inner_(std::move(inner)) {
  required(inner_);
}

std::string describe(const std::vector<Field>& fields) {
  std::vector<std::string> types;
  for (const Field& field : fields)
    types.push_back(fmt::format("{} {}", to_string(field.dtype), to_string(field.shape)));
  return format_list(types, types.size());
}

const Source& required(const Dataset& dataset) {
  if (!dataset) reject("expected a data set, found a null one");
  return *dataset;
}

std::vector<Part> join_by_readers(const std::vector<Part>& parts) {
  std::vector<Part> joined;
  for (const Part& part : parts) {
    if (part.size == 0) continue;
    if (joined.empty() || joined.back().readers != part.readers)
      joined.push_back({0, part.readers});
    joined.back().size += part.size;
  }
  return joined;
}

void require_example(const Source& source, std::int64_t id) {
  if (id < 0 || id >= source.size()) fail("{} has no example {}", source.name(), id);
}

}  // namespace lockstep::data
