// All ranks' timelines as one file in Chrome's trace format, which Perfetto reads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "train/timeline/clocks.hpp"
#include "train/timeline/timeline.hpp"

namespace lockstep {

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
  /// Over all ranks. That is 16 MB of memory and a file of about 40 MB.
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
