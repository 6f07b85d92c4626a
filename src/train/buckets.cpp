#include "train/buckets.hpp"

#include <algorithm>

namespace lockstep {
namespace {

// The last bucket has no backward pass left to hide behind, so it should be a small part of the
// whole. But each must repay a collective's latency.
constexpr std::int64_t wanted_buckets = 32;
constexpr std::int64_t smallest_bucket = (64 << 10) / sizeof(float);
constexpr std::int64_t largest_bucket = (4 << 20) / sizeof(float);

}  // namespace

std::vector<Bucket> cut_buckets(std::span<const Slot> slots, std::int64_t elements) {
  std::vector<Bucket> buckets;
  std::int64_t begin = 0;
  for (std::size_t count = 1; count <= slots.size(); ++count) {
    const std::int64_t end = padded_end(slots.first(count));
    if (end - begin < elements && count < slots.size()) continue;
    buckets.push_back({{begin, end}, count});
    begin = end;
  }
  return buckets;
}

std::vector<Bucket> cut_buckets(const Variables& variables) {
  const std::int64_t weights = padded_end(variables.trained());
  std::vector<Bucket> buckets = cut_buckets(
      variables.trained(), std::clamp(weights / wanted_buckets, smallest_bucket, largest_bucket));
  if (variables.reduced().size() > variables.trained().size()) {
    buckets.push_back(
        {{weights, padded_end(variables.reduced())}, variables.reduced().size(), true});
  }
  return buckets;
}

}  // namespace lockstep
