// Where a run stands: all that a checkpoint keeps besides the tensors. It is the same on all ranks,
// so collectives may depend on it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/data/sampler.hpp>
#include <lockstep/train/fit.hpp>

#include "checkpoint/records.hpp"
#include "runtime/timeline.hpp"

namespace lockstep {

/// What is known of a step before it is taken. A round of several steps counts as its last.
struct StepInfo {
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

struct EvaluationHistory {
  /// The latest evaluation, and the step that it followed.
  std::optional<Evaluation> latest;
  std::int64_t latest_step = -1;
  /// The best by the monitored metric, with all its other metrics.
  std::optional<Best> best;
  Evaluation of_best;
  std::int64_t since_best = 0;

  bool is_out_of_patience(const Monitor& monitor) const {
    return monitor.patience > 0 && since_best >= monitor.patience;
  }
};

/// Counts the steps that were skipped for numbers that are not finite.
struct NonFiniteSteps {
  std::int64_t total = 0;
  std::int64_t in_a_row = 0;
};

struct RunState {
  // The length follows from the options, and is not saved. An endless source has 0 epochs.
  std::int64_t total_steps = 0;
  std::int64_t total_epochs = 0;

  /// The last finished step, its result, and the input's position after it.
  StepInfo step;
  StepResult result;
  data::Position position;

  std::int64_t examples_seen = 0;
  std::int64_t skipped_steps = 0;
  /// The mean loss of this epoch so far, and the two sums behind it.
  double train_loss = 0;
  double epoch_loss = 0;
  double epoch_targets = 0;

  // Each of these belongs to one part of the loop.
  EvaluationHistory evaluations;
  NonFiniteSteps non_finite;
  std::vector<std::int64_t> bad_examples;
  Speed speed;

  /// Whether the step's evaluation, callbacks and log line are left to the job that resumes.
  bool postponed = false;
  /// Why the run has not learnt, if so. It keeps a failed run from passing for a stopped one.
  std::string failure;

  /// Moves on by a finished step. It allocates nothing.
  void count(const StepInfo& info, const StepResult& outcome, const data::Position& after);
  bool is_at_best() const { return evaluations.best && evaluations.best->step == step.number; }
  bool just_evaluated() const { return evaluations.latest_step == step.number; }
};

/// The member "state" of a record.
Json to_json(const RunState& state);

/// The state that a record has saved, or with null that of a new run whose first epoch is the
/// sampler's `first_epoch`. Throws InputError if the saved position does not fit the sampler.
RunState state_from(const Json& saved, const data::Sampler& sampler, const FitOptions& options,
                    std::int64_t first_epoch = 0);

}  // namespace lockstep
