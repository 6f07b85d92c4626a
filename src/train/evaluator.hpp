#pragma once

#include <cstdint>
#include <optional>

#include <lockstep/train/trainer.hpp>

#include "train/input_errors.hpp"
#include "train/stop_conditions.hpp"

namespace lockstep {

/// Evaluates on the validation set, keeps track of the best evaluation, and does early stopping.
/// All ranks make each call together.
class Evaluator {
 public:
  /// What it is given must outlive it.
  Evaluator(Trainer& trainer, const FitOptions& options, InputErrors& errors,
            EvaluationHistory& history);

  bool is_due(const StepInfo& step) const;
  /// Adds an evaluation after step `number` to the history, or returns why its data was unusable.
  MaybeStop run(std::int64_t number);
  MaybeStop check_patience(const StepInfo& step) const;

  /// Gives the trainer the weights of the best evaluation, or fails a run that had none. Only rank
  /// 0 has a `folder`.
  MaybeStop restore_best(RunFolder* folder);
  /// The step of the weights that `restore_best` gave the trainer, if it did.
  std::optional<std::int64_t> model_step() const { return model_step_; }

 private:
  Trainer& trainer_;
  const FitOptions& options_;
  InputErrors& errors_;
  EvaluationHistory& history_;
  data::Dataset dataset_;
  /// A run without a folder has no checkpoint of the best weights, so rank 0 keeps them here.
  TensorMap best_weights_;
  std::optional<std::int64_t> model_step_;
};

}  // namespace lockstep
