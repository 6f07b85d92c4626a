#include "train/timeline/clocks.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numeric>

#include "train/timeline/timeline.hpp"

namespace lockstep {

ClockReading compare_stays(std::span<const Stay> own, std::span<const Stay> rank_0) {
  std::int64_t least = std::numeric_limits<std::int64_t>::min();
  std::int64_t most = std::numeric_limits<std::int64_t>::max();
  for (std::size_t index = 0; index < own.size(); ++index) {
    least = std::max(least, own[index].entered - rank_0[index].left);
    most = std::min(most, own[index].left - rank_0[index].entered);
  }
  const std::int64_t offset = least <= 0 && 0 <= most ? 0 : std::midpoint(least, most);
  return {own.back().left, offset, std::max(std::abs(offset - least), std::abs(most - offset))};
}

ClockReading read_clock(Communicator& communicator) {
  std::array<Stay, 16> own;
  for (Stay& stay : own) {
    stay.entered = Timeline::now();
    communicator.barrier();
    stay.left = Timeline::now();
  }
  std::array rank_0 = own;
  communicator.broadcast({rank_0.data(), 2 * std::ssize(rank_0), DType::i64});
  return compare_stays(own, rank_0);
}

std::int64_t to_common_clock(std::int64_t time, const ClockReading& first,
                             const ClockReading& last) {
  const double drift = static_cast<double>(last.offset - first.offset) /
                       static_cast<double>(std::max<std::int64_t>(last.time - first.time, 1));
  return time - first.offset - std::llround(drift * static_cast<double>(time - first.time));
}

}  // namespace lockstep
