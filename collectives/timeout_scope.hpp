#pragma once

#include <lockstep/collectives/communicator.hpp>

namespace lockstep::collectives {

/// While one exists, all ranks are known to be inside Lockstep. None can be late from a host
/// program's work, so the timeout holds for an adopted communicator too. Nor does the rank pause on
/// purpose, so the job ends if its process does nothing for that long.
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
