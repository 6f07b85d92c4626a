#include "train/callbacks.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"

namespace lockstep {

std::string describe_callbacks(const FitOptions& options) {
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

bool Callbacks::is_due(const Callback& callback, const StepInfo& step) const {
  if (callback.after == After::step) return step.is_multiple_of(callback.every);
  if (callback.after == After::epoch) return step.ends_epoch && step.epoch % callback.every == 0;
  return evaluator_.is_due(step);
}

/// The job that saved a step may have evaluated at other times than this one does.
bool Callbacks::is_due_now(const Callback& callback) const {
  if (callback.after == After::evaluation) return state_.just_evaluated();
  return is_due(callback, state_.step);
}

StepEvent Callbacks::event() const {
  return {state_.step.number, state_.step.epoch, state_.step.lr, state_.result,
          state_.just_evaluated() ? &state_.evaluations.latest.value() : nullptr};
}

bool Callbacks::any_due(const StepInfo& step) const {
  return std::ranges::any_of(all_, [&](const Callback& one) { return is_due(one, step); });
}

void Callbacks::call_due() const {
  for (const Callback& callback : all_) {
    if (callback.call && is_due_now(callback)) callback.call(event());
  }
}

void Callbacks::call_after_evaluation() const {
  for (const Callback& callback : all_) {
    if (callback.call && callback.after == After::evaluation) callback.call(event());
  }
}

bool Callbacks::any_finishes() const {
  bool asked = false;
  std::array<std::int32_t, 1> finishes{};
  for (const Callback& callback : all_) {
    if (!callback.finish_if || !is_due_now(callback)) continue;
    asked = true;
    if (callback.finish_if(event())) finishes[0] = 1;
  }
  if (asked) communicator_.all_reduce(finishes, Reduction::max);
  return finishes[0] != 0;
}

}  // namespace lockstep
