#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/error.hpp>
#include <lockstep/data/sampler.hpp>
#include <lockstep/train/fit.hpp>
#include <lockstep/train/results.hpp>

namespace lockstep {

/// The bits of StepOptions::flags, by which one rank asks something of all.
namespace flag {
constexpr std::uint16_t save = 1 << 0;
constexpr std::uint16_t bad_example = 1 << 1;
constexpr std::uint16_t request = 1 << 2;
constexpr std::uint16_t interrupt = 1 << 3;
constexpr std::uint16_t terminate = 1 << 4;
constexpr std::uint16_t user_signal = 1 << 5;
constexpr std::uint16_t max_time = 1 << 6;
constexpr std::uint16_t time_limit = 1 << 7;
constexpr std::uint16_t hangup = 1 << 8;
constexpr std::uint16_t unreadable = 1 << 9;
constexpr std::uint16_t from_outside =
    request | interrupt | terminate | user_signal | hangup | time_limit;
}  // namespace flag

/// What is known of a step before it is taken. A round of local SGD counts as its last step.
struct FitStep {
  /// Both count from 1.
  std::int64_t number = 0;
  std::int64_t epoch = 0;
  bool ends_epoch = false;
  bool is_last = false;
  double lr = 0;
  /// How many steps it stands for.
  std::int64_t span = 1;

  /// How many of the run's epochs are complete after it.
  std::int64_t whole_epochs() const { return ends_epoch || number == 0 ? epoch : epoch - 1; }
  bool includes(std::int64_t step) const { return number - span < step && step <= number; }
  bool is_multiple_of(std::int64_t steps) const { return number % steps < span; }
};

/// Where a run stands. It is the same on all ranks, so collectives may depend on it.
struct FitState {
  std::int64_t total_steps = 0;
  /// 0 for an endless source.
  std::int64_t total_epochs = 0;

  // What a checkpoint keeps (saved_state.cpp). An observer has no state of its own that matters.

  /// The step just finished, what came of it, and the input's position after it.
  FitStep step;
  StepResult last;
  data::Position position;
  /// The run so far, which observers add to. `result.steps` numbers the step just taken.
  FitResult result;
  /// The step that `result.validation` followed.
  std::int64_t evaluated_at = -1;
  std::int64_t evaluations_since_best = 0;
  /// The whole of the evaluation that `result.best` names.
  Evaluation best_evaluation;
  /// The sums behind this epoch's `result.train_loss`.
  double epoch_loss = 0;
  double epoch_targets = 0;
  std::int64_t non_finite_steps = 0;
  std::int64_t non_finite_in_a_row = 0;
  std::vector<std::int64_t> bad_examples;
  /// The step's review is left to the job that resumes.
  bool postponed = false;

  // What concerns this job alone.

  /// No later step is under way, so the trainer holds the outcome of `step`.
  bool at_rest = true;
  /// The flags that have come with steps, and wait for the next rest.
  std::uint16_t asked = 0;
  /// Says more than `result.ending`, such as "SIGUSR1".
  std::string cause;
  /// Why the run has not learnt, if so. Its checkpoint says it too, so that it is not taken for one
  /// of a run that was only stopped.
  std::string failure;
  /// The step whose weights the trainer has in the end, if that is not the last.
  std::optional<std::int64_t> model_step;
  /// What all ranks throw, once the run is saved.
  std::exception_ptr fault;

  /// Sets the fault and its cause, unless there already is one.
  template <class Exception>
  void end_with(const Exception& error, std::string_view why) {
    if (fault) return;
    fault = std::make_exception_ptr(error);
    cause = why;
  }
  void fail_for(const std::string& reason, const std::string& remedy) {
    if (!fault) failure = reason;
    end_with(Error("training has failed: " + reason + ".\n" + remedy), "training has failed");
  }
  bool is_at_best() const { return result.best && result.best->step == step.number; }
  bool just_evaluated() const { return evaluated_at == result.steps; }
  /// Whether this job takes no further step.
  bool is_ending() const {
    return at_rest && (step.is_last || fault || result.ending != Ending::finished);
  }
  /// In the end: whether the run is complete.
  bool is_finished() const { return !fault && !result.stopped(); }
};

/// Whether the run is evaluated after a step.
inline bool evaluates_after(const FitStep& step, const FitOptions& options) {
  const std::int64_t every = options.eval_every;
  return options.validation &&
         (step.is_last || (every > 0 ? step.is_multiple_of(every) : step.ends_epoch));
}

inline bool is_out_of_patience(const FitState& state, const Monitor& monitor) {
  return monitor.patience > 0 && state.evaluations_since_best >= monitor.patience;
}

}  // namespace lockstep
