#pragma once

#include <lockstep/collectives/communicator.hpp>

namespace lockstep::collectives {

/// Marks a phase in which all ranks are inside Lockstep, such as `fit`. No rank can then be late
/// because of an embedding program's work, so the timeout also holds for an adopted communicator.
/// No rank pauses on purpose either, so the job ends if a process is idle for that long.
class TimeoutScope {
 public:
  explicit TimeoutScope(Communicator& communicator);
  ~TimeoutScope();
  TimeoutScope(const TimeoutScope&) = delete;
  TimeoutScope& operator=(const TimeoutScope&) = delete;

 private:
  Communicator& communicator_;
};

}  // namespace lockstep::collectives
