// How MPI processes end when something has gone wrong.
#pragma once

#include <chrono>
#include <future>
#include <string>
#include <thread>

#include "collectives/status.hpp"

namespace lockstep::collectives {

/// Ends this process alone. The launcher, if there is one, then ends the rest.
[[noreturn]] void end_process(const Complaint& complaint);
[[noreturn]] void end_all_processes(const Complaint& complaint);

/// Bounds an MPI call that cannot be polled: ends the process unless it is destroyed in time.
class Fuse {
 public:
  Fuse(std::chrono::milliseconds timeout, std::string message);
  Fuse(const Fuse&) = delete;
  Fuse& operator=(const Fuse&) = delete;
  ~Fuse() { defuse_.set_value(); }

 private:
  std::promise<void> defuse_;
  std::jthread thread_;
};

}  // namespace lockstep::collectives
