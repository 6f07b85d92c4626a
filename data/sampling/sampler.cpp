#include <algorithm>

#include <lockstep/data/sampler.hpp>
#include <lockstep/data/source.hpp>

#include "core/fail.hpp"
#include "data/sampling/permutation.hpp"

namespace lockstep::data {

Sampler::Sampler(std::int64_t examples, const SamplerOptions& options)
    : examples_(examples), options_(options) {
  if (examples < 1) reject("the data set has no examples");
  if (options.batch_size < 1)
    reject("the batch size must be at least 1, not {}", options.batch_size);
}

std::int64_t Sampler::steps_per_epoch() const {
  if (examples_ == Source::endless) return Source::endless;
  return ceil_div(examples_, std::min(options_.batch_size, examples_));
}

GlobalBatch Sampler::batch_at(std::int64_t position) const {
  if (position < 0) fail("the sampler's position cannot be {}", position);
  const std::int64_t first = position % examples_;
  const std::int64_t size = std::min(options_.batch_size, examples_ - first);
  return {.epoch = position / examples_,
          .places = {first, first + size},
          .next = position + size,
          .ends_epoch = first + size == examples_};
}

std::int64_t Sampler::example_at(std::int64_t epoch, std::int64_t place) const {
  if (place < 0 || place >= examples_) {
    fail("an epoch of {} examples has no place {}", examples_, place);
  }
  if (!options_.shuffle || examples_ == Source::endless) return place;
  constexpr Purpose shuffling = Purpose::named("shuffle");
  return Permutation(examples_, Random(options_.seed, shuffling, epoch))[place];
}

}  // namespace lockstep::data
