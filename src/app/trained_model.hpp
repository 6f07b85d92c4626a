#pragma once

#include <optional>

#include <lockstep/train/predictor.hpp>

#include "app/data/answers.hpp"
#include "app/runs/choosing.hpp"

namespace lockstep::app {

/// What eval, predict and generate start from: a run, or --model with --init. Notices go to stderr,
/// which leaves stdout to the result. All ranks make each call together.
class TrainedModel {
 public:
  /// Throws InputError.
  TrainedModel(Communicator& communicator, const CommandLine& line);

  const ModelChoice& choice() const { return choice_; }
  const Resolved& resolved() const { return choice_.resolved; }
  const Settings& settings() const { return resolved().settings; }
  /// How a run's training data became numbers. Empty without a run.
  const std::optional<data::Encoding>& encoding() const { return choice_.history.encoding; }
  /// What the outputs for these examples stand for.
  Meaning meaning(const data::Source& source) const;

  /// The model for inputs of this shape. A run's model keeps its own, unless it takes tokens. It
  /// can be loaded once.
  Predictor load(const Shape& input) { return load(task_for(input)); }
  /// The same for the inputs of a source, whose notes it prints.
  Predictor load(const data::Source& source);

 private:
  models::Task task_for(const Shape& input) const;
  Predictor load(const models::Task& task);

  ModelChoice choice_;
  Strategy strategy_;
};

/// Throws InputError if a model of the user's has no output of that name.
const Tensor& logits_in(const TensorMap& outputs);

}  // namespace lockstep::app
