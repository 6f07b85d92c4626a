// Relates each rank's clock to rank 0's. In a barrier there is a moment when all ranks are inside,
// so two ranks' stays overlap. That bounds the difference of their clocks from both sides, as a
// ping-pong does, and serves all ranks at once.
#pragma once

#include <cstdint>
#include <span>

#include <lockstep/collectives/communicator.hpp>

namespace lockstep {

/// When a rank entered a barrier and left it. All times here are nanoseconds.
struct Stay {
  std::int64_t entered = 0;
  std::int64_t left = 0;
};

/// How far a rank's clock is ahead of rank 0's.
struct ClockReading {
  /// On the rank's own clock.
  std::int64_t time = 0;
  std::int64_t offset = 0;
  /// The most by which `offset` is wrong.
  std::int64_t error = 0;
};

/// From a rank's and rank 0's stays in the same barriers. Clocks that may be one and the same, as
/// within a host, are taken to be.
ClockReading compare_stays(std::span<const Stay> own, std::span<const Stay> rank_0);

/// All ranks call it together.
ClockReading read_clock(Communicator& communicator);

/// A time of the rank's on rank 0's clock, if the two drift evenly from one reading to the other.
std::int64_t to_common_clock(std::int64_t time, const ClockReading& first,
                             const ClockReading& last);

}  // namespace lockstep
