#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include <lockstep/train/results.hpp>

#include "device/step_state.hpp"
#include "graph/program.hpp"

namespace lockstep {

/// Each loss's tally.
using LossTallies = std::array<Tally, NamedLosses::most>;

/// Reports a training program's losses. After construction it allocates nothing.
class Losses {
 public:
  /// Throws InputError for too many. The program must outlive it.
  explicit Losses(const Program& training);

  bool several() const { return program_.losses.size() > 1; }
  bool named() const { return !named_.names().empty(); }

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
