// The training loop only steps. All else that a run does is an observer of it.
#pragma once

#include <cstdint>

#include "train/fit/state.hpp"

namespace lockstep {

/// Follows a run. Observers are called in one order on all ranks, so they may use collectives, and
/// each sees what the earlier ones added. In a step like any other, none may allocate.
class FitObserver {
 public:
  FitObserver() = default;
  virtual ~FitObserver() = default;
  FitObserver(const FitObserver&) = delete;
  FitObserver& operator=(const FitObserver&) = delete;

  /// With the state of the checkpoint, if the run resumes.
  virtual void on_start(FitState& /*state*/) {}
  /// Before the wait for a step's input. Returns the flags that this rank sends with the step.
  virtual std::uint16_t before_step() { return 0; }
  /// Whether it will use the trainer after a step. If none does, and no flag has come, the next
  /// step may be under way by then.
  virtual bool needs_rest_after(const FitStep& /*step*/) const { return false; }
  /// Counts the step. This is quick, and happens before any checkpoint of it.
  virtual void after_step(FitState& /*state*/) {}
  /// Evaluates and reports it. A job that must end at once leaves this to the next.
  virtual void review(FitState& /*state*/) {}
  /// When the job ends, whether the run is finished or not.
  virtual void on_finish(FitState& /*state*/) {}
};

}  // namespace lockstep
