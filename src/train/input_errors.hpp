#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "step/bad_examples.hpp"
#include "train/stop_conditions.hpp"

namespace lockstep {

/// A rank that meets too many bad examples, or cannot read its data at all, would end the job with
/// nothing saved. This keeps the error until all ranks have stopped at one step and saved it.
class InputErrors {
 public:
  /// The arguments are those of `BadExamples`.
  InputErrors(Context& context, std::int64_t skip_bad, std::vector<std::int64_t>& left_out);

  /// These return the data set, but with each example left out whose read throws.
  data::Dataset watch_training(data::Dataset dataset) const;
  data::Dataset watch_validation(data::Dataset dataset);

  /// This rank alone. It vetoes a step whose batch is incomplete beyond what is allowed, and
  /// returns what `after_step` needs.
  BadExamples::Messages before_step(const data::Batch& batch, StepOptions& options);
  /// All ranks call these two together.
  MaybeStop after_step(const StepResult& result, const BadExamples::Messages& own);
  MaybeStop after_evaluation();

 private:
  struct ReadError;
  class Watched;

  MaybeStop share_read_error() const;

  Communicator& communicator_;
  BadExamples bad_examples_;
  std::shared_ptr<ReadError> read_error_;
};

}  // namespace lockstep
