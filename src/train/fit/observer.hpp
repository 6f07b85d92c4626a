// The training loop only steps. All else that a run does is an observer of it.
#pragma once

#include <cstdint>

#include <lockstep/train/fit.hpp>
#include <lockstep/train/results.hpp>

namespace lockstep {

/// What is known of a step before it is taken.
struct FitStep {
  /// Both count from 1.
  std::int64_t number = 0;
  std::int64_t epoch = 0;
  bool ends_epoch = false;
  bool is_last = false;
  double lr = 0;

  bool is_multiple_of(std::int64_t steps) const { return number % steps == 0; }
};

/// Where a run stands. It is the same on all ranks, so collectives may depend on it.
struct FitState {
  std::int64_t total_steps = 0;
  /// 0 for an endless source.
  std::int64_t total_epochs = 0;

  /// The step just finished, and what came of it.
  FitStep step;
  StepResult last;

  /// The run so far, which observers add to. `result.steps` numbers the step just taken.
  FitResult result;
  /// The step that `result.validation` followed.
  std::int64_t evaluated_at = -1;

  bool just_evaluated() const { return evaluated_at == result.steps; }
};

/// Follows a run. Observers are called in one order on all ranks, so they may use collectives, and
/// each sees what the earlier ones added. In a step like any other, none may allocate.
class FitObserver {
 public:
  FitObserver() = default;
  virtual ~FitObserver() = default;
  FitObserver(const FitObserver&) = delete;
  FitObserver& operator=(const FitObserver&) = delete;

  virtual void on_start(FitState& /*state*/) {}
  /// Before the wait for the step's input.
  virtual void before_step(FitState& /*state*/) {}
  /// Whether `after_step` will use the trainer. If none does, the next step may be under way by
  /// then.
  virtual bool needs_trainer_after(const FitStep& /*step*/) const { return false; }
  virtual void after_step(FitState& /*state*/) {}
  virtual void on_finish(FitState& /*state*/) {}
};

}  // namespace lockstep
