// How MPI processes end when something has gone wrong.
#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <string>
#include <thread>

#include "collectives/status.hpp"

namespace lockstep::collectives {

[[noreturn]] void end_all_processes(const Complaint& complaint);

/// Bounds an MPI call that cannot be polled: ends the process unless it is destroyed in time.
class Fuse {
 public:
  /// However short the timeout, MPI needs a moment.
  static constexpr std::chrono::milliseconds shortest = std::chrono::seconds(5);

  Fuse(std::chrono::milliseconds timeout, std::function<std::string()> message);
  Fuse(const Fuse&) = delete;
  Fuse& operator=(const Fuse&) = delete;
  ~Fuse() { defuse_.set_value(); }

 private:
  std::promise<void> defuse_;
  std::jthread thread_;
};

}  // namespace lockstep::collectives
