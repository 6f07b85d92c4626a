#pragma once

#include <lockstep/collectives/communicator.hpp>

namespace lockstep::collectives {

/// While one exists, all ranks are known to be inside Lockstep. None can be late from a host
/// program's work, so the timeout holds for an adopted communicator too.
class Attendance {
 public:
  explicit Attendance(Communicator& communicator);
  ~Attendance();
  Attendance(const Attendance&) = delete;
  Attendance& operator=(const Attendance&) = delete;

 private:
  Communicator& communicator_;
};

}  // namespace lockstep::collectives
