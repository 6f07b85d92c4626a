// What each operation of a step takes on one rank, timed as the training runs.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <lockstep/graph/operation.hpp>

#include "graph/plan.hpp"
#include "runtime/timeline.hpp"

namespace lockstep {

/// How much an operation must compute and move, whatever its kernel really does.
struct Work {
  /// Two for each multiply-add of a matmul, a direct convolution or attention. 0 for all else.
  double flops = 0;
  /// Each input read once, and each output written once.
  double bytes = 0;
};

/// What operations with the same name and operands come to in a mean step.
struct ProfileRow {
  std::string name;
  /// The shapes of its largest operands, such as "64x784, 512x784, 64x512".
  std::string shapes;
  double calls = 0;
  double ms = 0;
  Work work;
};

/// Has a timeline time every kernel for as long as it lives. The plans must outlive it.
class OperationProfiler {
 public:
  explicit OperationProfiler(Timeline& timeline) : timeline_(timeline) {
    timeline.time_kernels(&plans_);
  }
  ~OperationProfiler() { timeline_.time_kernels(nullptr); }
  OperationProfiler(const OperationProfiler&) = delete;
  OperationProfiler& operator=(const OperationProfiler&) = delete;

  /// Counts a step, or a round of `steps`.
  void add(const StepTimes& times, std::int64_t steps);
  /// Forgets the steps so far.
  void clear();

  std::int64_t steps() const { return steps_; }
  /// The longest come first. Further rows, such as for the input, make them add up to the step.
  std::vector<ProfileRow> rows() const;

 private:
  Timeline& timeline_;
  KernelTimes plans_;
  std::int64_t steps_ = 0;
  StepTimes sums_;
};

/// A table by kind of operation, with a line of its own for each row that takes 1% of the step.
std::vector<std::string> tabulate(std::span<const ProfileRow> rows);

/// The text of profile.json.
std::string profile_json(std::span<const ProfileRow> rows, std::int64_t steps,
                         const PeakRates& peak);

}  // namespace lockstep
