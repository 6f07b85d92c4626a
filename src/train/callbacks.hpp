#pragma once

#include <string>

#include <lockstep/train/fit.hpp>

#include "checkpoint/run_state.hpp"
#include "train/evaluator.hpp"

namespace lockstep {

/// Throws InputError for a callback that could never be called. Returns when they are called, in
/// words that ranks can compare.
std::string describe_callbacks(const FitOptions& options);

/// Calls the user's callbacks about the state's last step. All ranks make each call together.
class Callbacks {
 public:
  /// What it is given must outlive it.
  Callbacks(Communicator& communicator, const FitOptions& options, const Evaluator& evaluator,
            const RunState& state)
      : communicator_(communicator),
        all_(options.callbacks),
        evaluator_(evaluator),
        state_(state) {}

  /// Whether any will follow a step that has yet to finish.
  bool any_due(const StepInfo& step) const;
  void call_due() const;
  /// Calls only those that follow evaluations, for one that was made after `call_due`.
  void call_after_evaluation() const;
  /// Whether a `finish_if` that is due is true on any rank.
  bool any_finishes() const;

 private:
  bool is_due(const Callback& callback, const StepInfo& step) const;
  bool is_due_now(const Callback& callback) const;
  StepEvent event() const;

  Communicator& communicator_;
  const std::vector<Callback>& all_;
  const Evaluator& evaluator_;
  const RunState& state_;
};

}  // namespace lockstep
