// The check of a whole training. Two devices that train side by side drift apart, since each step
// amplifies the rounding of those before. So the device is held to its own bits over all steps, and
// to a reference over the last step alone, which both take from the same state.
#pragma once

#include <functional>
#include <string>

#include <lockstep/train/strategy.hpp>

#include "app/doctor/workloads.hpp"

namespace lockstep::app::checks {

struct Expectation {
  /// How far the last step may lie from the reference's, relative to its size.
  double distance = 0;
  /// The reference is one rank in fp32: on the CPU, or with this on the device itself.
  bool is_reference_on_device = false;
  /// Looks at the job before it trains, and returns whether its steps can run from a graph.
  std::function<bool(const Strategy&)> inspect;
};

/// Returns what it found, on rank 0, or throws. All ranks call it together.
std::string check_training(Communicator& communicator, const StrategyOptions& options,
                           Workload workload, const Expectation& expected);

}  // namespace lockstep::app::checks
