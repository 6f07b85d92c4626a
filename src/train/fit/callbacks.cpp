#include "train/fit/callbacks.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.hpp"

namespace lockstep {
namespace {

class Callbacks final : public FitObserver {
 public:
  Callbacks(Communicator& communicator, const FitOptions& options,
            std::vector<FitObserver*> evaluators)
      : communicator_(communicator), options_(options), evaluators_(std::move(evaluators)) {}

  /// A checkpoint does not say whether a callback finished the run there, so they are asked again.
  void on_start(FitState& state) override {
    if (state.step.number > 0 && !state.postponed) ask(state);
  }

  bool needs_rest_after(const FitStep& step) const override {
    return std::ranges::any_of(options_.callbacks,
                               [&](const Callback& one) { return is_due(one, step); });
  }

  void review(FitState& state) override {
    for (const Callback& callback : options_.callbacks) {
      if (callback.call && follows(callback, state)) callback.call(event_of(state));
    }
    ask(state);
  }

 private:
  bool is_due(const Callback& callback, const FitStep& step) const {
    if (callback.after == After::step) return step.is_multiple_of(callback.every);
    if (callback.after == After::epoch) return step.ends_epoch && step.epoch % callback.every == 0;
    return evaluates_after(step, options_);
  }

  /// The job that saved a step may have evaluated at other times than this one does.
  bool follows(const Callback& callback, const FitState& state) const {
    if (callback.after == After::evaluation) return state.just_evaluated();
    return is_due(callback, state.step);
  }

  static StepEvent event_of(const FitState& state) {
    const bool evaluated = state.just_evaluated() && state.result.validation;
    return {state.step.number, state.step.epoch, state.step.lr, state.last,
            evaluated ? &*state.result.validation : nullptr};
  }

  void ask(FitState& state) const {
    if (state.step.is_last || state.fault || state.result.ending != Ending::finished) return;
    bool asked = false;
    std::array<std::int32_t, 1> finish{};
    for (const Callback& callback : options_.callbacks) {
      if (!callback.finish_if || !follows(callback, state)) continue;
      asked = true;
      if (callback.finish_if(event_of(state))) finish[0] = 1;
    }
    if (asked) communicator_.all_reduce(finish, Reduction::max);
    if (finish[0] == 0) return;
    state.result.ending = Ending::callback;
    state.cause = "a callback has finished the run";
    state.step.is_last = true;
    if (state.just_evaluated()) return;
    for (FitObserver* const evaluator : evaluators_) evaluator->review(state);
    if (!state.just_evaluated()) return;
    for (const Callback& callback : options_.callbacks) {
      if (callback.call && callback.after == After::evaluation) callback.call(event_of(state));
    }
  }

  Communicator& communicator_;
  const FitOptions& options_;
  std::vector<FitObserver*> evaluators_;
};

}  // namespace

std::string check_callbacks(const FitOptions& options) {
  constexpr std::array units{"step", "epoch", "evaluation"};
  std::string times;
  for (const Callback& callback : options.callbacks) {
    const char* const unit = units.at(static_cast<std::size_t>(callback.after));
    if (callback.every < 1) {
      reject("a callback cannot come after every {} {}s.\nSet Callback::every to 1 or more.",
             callback.every, unit);
    }
    if (callback.after == After::evaluation && !options.validation) {
      reject("a callback follows evaluations, but there is no validation set.\nGive fit one.");
    }
    if (callback.after == After::evaluation && callback.every != 1) {
      reject("a callback follows every evaluation.\nSpace them with FitOptions::eval_every.");
    }
    times += fmt::format("{}every {} {}{}", times.empty() ? "" : ", ", callback.every, unit,
                         callback.finish_if ? " with finish_if" : "");
  }
  return times.empty() ? "none" : times;
}

std::unique_ptr<FitObserver> call_back(Communicator& communicator, const FitOptions& options,
                                       std::vector<FitObserver*> evaluators) {
  return std::make_unique<Callbacks>(communicator, options, std::move(evaluators));
}

}  // namespace lockstep
