// Training minimizes the sum over the losses k of w_k S_k / N_k: weight, sum and count. The update
// divides the summed gradient once, by some D, so the backward pass of loss k starts from the
// *seed*
//
//   w_k D / N_k.
//
// For one loss D is N, and the seed is a constant. Several need their counts before the first
// micro-batch. So the hosts count the batch's labels and all-reduce those counts. D is then the
// number of examples, which leaves the gradient at the size that the exact grid is made for.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/batch.hpp>
#include <lockstep/train/results.hpp>

#include "device/step_state.hpp"
#include "graph/program.hpp"

namespace lockstep {

/// What ranks can add up before a step. It travels as i64.
struct TargetCounts {
  std::int64_t examples = 0;
  std::int64_t vetoes = 0;
  /// Each loss's targets, if there are several losses.
  std::array<std::int64_t, NamedLosses::most> targets{};
};

/// What a step's kernels take from the counts. Each part is an operand, and aligned as such.
struct LossScales {
  struct alignas(64) Seed {
    float value = 0;
  };

  /// Its count is D, or 0 to skip the step.
  alignas(64) Tally divisor;
  std::array<Seed, NamedLosses::most> seeds;
};

/// Each loss's tally.
using LossTallies = std::array<Tally, NamedLosses::most>;

/// The host's part in a training program's losses. After construction it allocates nothing.
class Losses {
 public:
  /// Throws InputError for too many, or for one of several whose targets a batch does not tell. The
  /// program must outlive it.
  explicit Losses(const Program& training);

  bool several() const { return program_.losses.size() > 1; }
  bool named() const { return !named_.names().empty(); }

  /// This rank's part of the counts, from a batch that has been checked.
  TargetCounts count(const data::Batch& batch, bool veto) const;
  /// For one loss, they do not depend on the counts.
  LossScales scales(const TargetCounts& all) const;
  /// Fills in `loss` and `losses`.
  void report(const LossTallies& totals, StepResult& result) const;
  /// Rebuilds the losses from what a checkpoint keeps, which is a mean for each name.
  static NamedLosses restore(std::vector<std::string> names, std::span<const double> means);

 private:
  const Program& program_;
  NamedLosses named_;
};

/// The weighted sum of the means of the losses that counted a target; NaN if none did.
double weighted_loss(const Program& program, std::span<const Tally> totals);

}  // namespace lockstep
