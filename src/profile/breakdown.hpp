// Splits the steps' time into its causes, without a common clock.
//
// Ranks wait for each other at the end of a step, and at each all-reduce of synchronized batch
// norm. A segment is a rank's own work from one such point to the next, which cannot be passed
// before the longest segment has ended. So the parts of a step are:
//
//   compute        the mean segment
//   waiting        the longest segment, less the mean one
//   input          how much longer the longest is when the wait for the batch counts too
//   communication  what is left of the step
//
// So one rank's slow input is input for all, and input that a slower rank hides costs nothing.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/train/results.hpp>

#include "runtime/timeline.hpp"

namespace lockstep {

/// The median of a series, in fixed memory. It is exact up to `capacity` values, and beyond that
/// comes from an evenly spaced sample of the whole series.
class Median {
 public:
  static constexpr std::size_t capacity = 4096;

  Median() { sample_.reserve(capacity); }

  void add(double value) {
    if (count_++ % stride_ != 0) return;
    if (sample_.size() == capacity) {
      for (std::size_t i = 0; i < capacity / 2; ++i) sample_[i] = sample_[2 * i];
      sample_.resize(capacity / 2);
      stride_ *= 2;
    }
    sample_.push_back(value);
  }

  /// NaN for an empty series.
  double value() const {
    if (sample_.empty()) return std::numeric_limits<double>::quiet_NaN();
    std::vector<double> sorted = sample_;
    std::sort(sorted.begin(), sorted.end());
    return (sorted[(sorted.size() - 1) / 2] + sorted[sorted.size() / 2]) / 2;
  }

 private:
  std::vector<double> sample_;
  std::int64_t count_ = 0;
  std::int64_t stride_ = 1;
};

/// One rank's part in a step.
struct RankTimes {
  double mean_input_ms = 0;
  /// It is a median, so that one stall does not make a slow rank.
  double median_compute_ms = 0;
  double mean_examples = 0;
};

struct TimeBreakdown {
  std::int64_t steps = 0;
  StepSplit split;
  std::vector<RankTimes> ranks;
};

/// All ranks make each call together.
class StepProfiler {
 public:
  /// If any rank's device is `asynchronous`, only the input can be told from the rest. That is then
  /// all compute, and between several ranks communication and waiting are NaN.
  /// Ranks that do not meet in each step are compared only by their totals, in `finish`.
  StepProfiler(Communicator& communicator, bool asynchronous, bool ranks_meet = true);

  /// Counts a step, or a round of `steps`, with this rank's examples. It allocates nothing.
  void add(const StepTimes& times, std::int64_t steps, std::int64_t examples);
  /// Forgets the steps so far.
  void clear();
  /// The result is the same on all ranks. It needs at least one step.
  TimeBreakdown finish();

 private:
  /// Finds the longest segments of the pending steps.
  void reduce_pending();

  /// The times are in seconds.
  struct Totals {
    std::int64_t steps = 0;
    double examples = 0;
    double time = 0;
    double input = 0;
    double compute = 0;
    double before = 0;
    double longest = 0;
    double longest_with_input = 0;
  };

  Communicator& communicator_;
  bool asynchronous_;
  bool ranks_meet_;
  /// A row for each pending step: its first segment with the input, and then all its segments.
  std::vector<float> rows_;
  std::size_t pending_ = 0;
  Totals totals_;
  Median compute_;
};

}  // namespace lockstep
