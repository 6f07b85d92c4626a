// What failures have cost a run. A job that fails cannot tell, so the one that resumes counts it.
#pragma once

#include <chrono>
#include <cstdint>

#include "checkpoint/records.hpp"

namespace lockstep {

struct Failures {
  /// How many jobs have begun to train, and then neither finished nor stopped on purpose.
  std::int64_t count = 0;
  /// The time from the last step that each has left saved until the next job began to train.
  double seconds = 0;

  /// Those that a record has noted. It may be null.
  static Failures of(const Json& record);
  /// Adds them to a record, if there are any.
  void note_in(Json& record) const;
  /// Counts a job that had begun at `began`, and whose newest checkpoint has that manifest.
  void add(std::chrono::system_clock::time_point began, const Json& manifest);
};

/// The seconds since 1970, as a manifest has them.
double unix_time(std::chrono::system_clock::time_point time = std::chrono::system_clock::now());

}  // namespace lockstep
