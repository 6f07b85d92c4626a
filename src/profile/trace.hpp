// All ranks' timelines as one file in Chrome's trace format, which Perfetto reads.
//
// Each rank's clock is related to rank 0's by barriers. In a barrier there is a moment when all
// ranks are inside. That bounds the difference of two clocks from both sides, as a ping-pong does,
// and serves all ranks at once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

#include "runtime/timeline.hpp"

namespace lockstep {

/// When a rank entered a barrier and left it. All times here are nanoseconds.
struct BarrierTimes {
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

/// From a rank's and rank 0's times in the same barriers. Clocks that may be one and the same, as
/// within a host, are taken to be.
ClockReading compare_clocks(std::span<const BarrierTimes> own,
                            std::span<const BarrierTimes> rank_0);

/// A time of the rank's on rank 0's clock, if the two drift evenly from one reading to the other.
std::int64_t to_common_clock(std::int64_t time, const ClockReading& first,
                             const ClockReading& last);

/// Every rank's spans, on a common clock that starts with the trace.
struct Trace {
  std::vector<std::vector<Span>> ranks;
  /// The step from which on the spans were left out, or 0.
  std::int64_t cut_at = 0;
  /// The most nanoseconds by which a rank's times may be off.
  std::int64_t clock_error = 0;
};

/// Has a timeline keep spans for as long as it lives. All ranks make each call together.
class Tracer {
 public:
  /// The limit is over all ranks. That is 16 MB of memory and a file of about 40 MB.
  static constexpr std::size_t most_spans = 400'000;

  Tracer(Communicator& communicator, Timeline& timeline, std::size_t most = most_spans);
  ~Tracer() { timeline_.trace(0); }
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  Trace collect() const;

 private:
  Communicator& communicator_;
  Timeline& timeline_;
  ClockReading first_;
};

/// Writes `folder`/trace.json. An earlier one becomes trace-1.json, or trace-2.json and so on.
/// Returns a line that tells the user.
std::string write_trace(const Trace& trace, const std::vector<std::string>& hosts,
                        const std::filesystem::path& folder);

}  // namespace lockstep
