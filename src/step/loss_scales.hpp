// Training minimizes the sum over the losses k of w_k S_k / N_k: weight, sum and count. The update
// divides the summed gradient once, by some D, so the backward pass of loss k starts from the
// *seed*
//
//   w_k D / N_k.
//
// For one loss D is N, and the seed is a constant. Several need their counts before the first
// micro-batch. So each rank runs Program::counting, and they all-reduce its tallies. D is then the
// number of examples, which leaves the gradient at the size that the exact grid is made for.
#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include <lockstep/data/batch.hpp>
#include <lockstep/train/results.hpp>

#include "collectives/device_collectives.hpp"
#include "runtime/timeline.hpp"
#include "step/replica.hpp"
#include "step/step_totals.hpp"

namespace lockstep {

/// The seeds and the divisor of a step. They are computed on the device, so no host waits for them.
class LossScales {
 public:
  /// What it is given must outlive it. `totals` are those of the training program.
  LossScales(const Program& training, Replica& replica, const StepTotals& totals, bool exact);

  /// The seed of a loss, in device memory.
  float* seed(std::size_t loss) const { return &scales_.device()->seeds.at(loss).value; }
  /// A tally in device memory whose count is D, or is not positive if the step is to be skipped.
  Tally* divisor() const { return counter_ ? &scales_.device()->divisor : totals_.total(0); }

  /// Enqueues their computation, before the step's first micro-batch. All ranks call it together.
  void enqueue(const data::Batch& batch, DeviceCollectives& collectives, Timeline& timeline);

 private:
  /// Each part is an operand, and aligned as such.
  struct Scales {
    struct alignas(64) Seed {
      float value = 0;
    };
    alignas(64) Tally divisor;
    std::array<Seed, NamedLosses::most> seeds;
  };
  /// What only several losses need.
  struct Counter {
    Counter(const Program& counting, Replica& replica, bool exact);

    StepTotals counts;
    Executor executor;
    /// One for each loss. It writes the seed, and sets the divisor if the loss counts.
    std::vector<BoundKernel> kernels;
  };

  BoundKernel kernel_for(const StepTotals& counts, std::size_t loss, double weight) const;

  Replica& replica_;
  const StepTotals& totals_;
  Staged<Scales> scales_;
  std::optional<Counter> counter_;
};

}  // namespace lockstep
