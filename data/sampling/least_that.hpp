#pragma once

#include <cstdint>
#include <numeric>

namespace lockstep::data {

/// The least number from `low` to below `high` that passes a test, or else `high`. Above a number
/// that passes, all must.
template <class Test>
std::int64_t least_that(std::int64_t low, std::int64_t high, const Test& passes) {
  while (low < high) {
    const std::int64_t middle = std::midpoint(low, high);
    if (passes(middle)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

}  // namespace lockstep::data
