#pragma once

#include <optional>
#include <string_view>

#include <lockstep/train/predictor.hpp>

#include "app/resolve.hpp"

namespace lockstep::app {

/// What eval, predict and generate start from: a run, or --model with --init. Notices go to stderr,
/// which leaves stdout to the result. All ranks make each call together.
class TrainedModel {
 public:
  /// Resolves the options, but loads no weights yet. Throws InputError.
  TrainedModel(Communicator& communicator, const CommandLine& line);

  const Resolved& resolved() const { return resolved_; }
  const Settings& settings() const { return resolved_.settings; }
  /// How a run's training data became numbers. Empty without a run.
  const std::optional<data::Encoding>& encoding() const { return encoding_; }

  /// The model for inputs of this shape. A run's model keeps its own, unless it takes tokens.
  Predictor load(const Shape& input);
  /// The same for the inputs of a source, whose notes it prints.
  Predictor load(const data::Source& source);

 private:
  std::optional<data::Encoding> encoding_;
  Resolved resolved_;
  Strategy strategy_;
};

/// Throws InputError if a model of the user's has no output of that name.
const Tensor& logits_in(const TensorMap& outputs);

/// Writes to stdout at once. Throws if it cannot, since the text is all that the command is for.
void print_result(std::string_view text);

}  // namespace lockstep::app
