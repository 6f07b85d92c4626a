#include <utility>

#include <lockstep/data/source.hpp>

#include "core/fail.hpp"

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
  if (!inner_) reject("expected a data set, found a null one");
}

}  // namespace lockstep::data
