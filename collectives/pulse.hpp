#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <vector>

#include "collectives/job.hpp"

namespace lockstep::collectives {

/// Lets a rank that is slow but at work keep the others from timing out. A *beat* is an empty
/// message to all ranks, with a tag that no collective has.
class Pulse {
 public:
  explicit Pulse(Job& job) : job_(job) {}

  /// Beats if `interval` has passed since the last beat, and since the first call after collective
  /// number `sequence`. So work that is quick enough sends nothing.
  void beat(std::uint64_t sequence, std::chrono::milliseconds interval);
  /// Whether a beat has come since this was last asked.
  bool heard();
  /// Withdraws what is in flight.
  void stop();

 private:
  using Clock = std::chrono::steady_clock;

  Job& job_;
  std::uint64_t sequence_ = ~std::uint64_t{0};
  Clock::time_point since_;
  /// By rank, and null where no beat is on its way.
  std::vector<std::unique_ptr<Transfer>> beats_;
  std::unique_ptr<Transfer> ear_ = job_.transport().make_transfer();
  bool listening_ = false;
};

}  // namespace lockstep::collectives
