#pragma once

#include <string>

#include <lockstep/train/trainer.hpp>

#include "step/parameters.hpp"
#include "train/stop_conditions.hpp"

namespace lockstep {

/// A run that has not learnt must not be called finished. This finds that out, and names the cause.
class DivergenceCheck {
 public:
  /// What it is given must outlive it. `counts` is its own part of the state.
  DivergenceCheck(const Trainer& trainer, const ParameterArena& parameters, const Monitor& monitor,
                  const RunState& state, NonFiniteSteps& counts)
      : trainer_(trainer),
        parameters_(parameters),
        monitor_(monitor),
        state_(state),
        counts_(counts) {}

  /// Counts and reports the state's last step if it was not finite. Many in a row throw at once.
  MaybeStop check_step();
  /// Stops a run that has already skipped more steps than its whole length allows.
  MaybeStop check_total() const;
  /// All ranks, when the run would be finished.
  MaybeStop check_model() const;

 private:
  Stop too_many_skips() const;
  std::string remedy() const;

  const Trainer& trainer_;
  const ParameterArena& parameters_;
  const Monitor& monitor_;
  const RunState& state_;
  NonFiniteSteps& counts_;
};

}  // namespace lockstep
