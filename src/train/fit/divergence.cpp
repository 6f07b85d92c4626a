// A run that has not learnt must not be called finished. This ends it with the cause.
#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "train/accumulator.hpp"
#include "train/agreement.hpp"
#include "train/fit/observers.hpp"

namespace lockstep {
namespace {

/// So many steps in a row that are not finite end the job at once.
constexpr std::int64_t most_in_a_row = 10;
/// A finished run has skipped at most one step in this many.
constexpr std::int64_t steps_per_skip = 100;

/// The name of a parameter or buffer that is not finite, or nothing.
std::string first_not_finite(const TensorMap& variables) {
  for (const auto& [name, tensor] : variables) {
    if (tensor.dtype() != DType::f32) continue;
    const auto is_finite = [](float value) { return std::isfinite(value); };
    if (!std::ranges::all_of(tensor.values<float>(), is_finite)) return name;
  }
  return {};
}

class DivergenceWatch final : public FitObserver {
 public:
  DivergenceWatch(const Trainer& trainer, const Monitor& monitor)
      : trainer_(trainer), strategy_(trainer.strategy()), keeps_best_(monitor.patience > 0) {}

  void on_start(FitState& state) override { end_if_hopeless(state); }

  void after_step(FitState& state) override {
    if (!state.last.skipped) {
      state.non_finite_in_a_row = 0;
      return;
    }
    state.result.skipped_steps += state.step.span;
    // A step without targets is skipped too, but says nothing about the weights.
    if (std::isfinite(state.last.gradient_norm)) return;
    state.non_finite_steps += state.step.span;
    const std::string where = describe(state.last.non_finite_ranks);
    strategy_.print(
        fmt::format("{}step {} was skipped: its gradient or running statistics are not finite {}",
                    state.step.span > 1 ? "the round up to " : "", state.result.steps, where));
    if (++state.non_finite_in_a_row == most_in_a_row) {
      fail(
          "training diverged: the gradient was not finite in {} steps in a row, up to step {}, "
          "last {}.\n{}",
          most_in_a_row, state.result.steps, where, advice(state));
    }
    end_if_hopeless(state);
  }

  void on_finish(FitState& state) override {
    if (!state.is_finished()) return;
    if (state.non_finite_steps * steps_per_skip > state.result.steps) return end_for_skips(state);
    if (state.result.skipped_steps == state.result.steps) {
      return state.fail_for("no step had an example to learn from",
                            state.bad_examples.empty()
                                ? "All labels are below 0, and so are ignored. Check the labels."
                                : "--skip-bad has left them all out. Mend the examples.");
    }
    // The last update can overflow, and no later gradient would show it.
    const std::string name =
        on_rank_0(strategy_.communicator(), [&] { return first_not_finite(trainer_.variables()); });
    if (!name.empty()) state.fail_for(name + " is not finite", advice(state));
    // With patience, the model is that of the best evaluation, whose metric is finite.
    const std::optional<Evaluation>& last = state.result.validation;
    if (!keeps_best_ && last && last->examples > 0 && !std::isfinite(last->metrics.at("loss"))) {
      state.fail_for("the validation loss is not finite",
                     "Lower the learning rate, or look for huge values in the validation set.");
    }
  }

 private:
  /// A long run need not go on once its end is certain. A short one gets there anyway.
  void end_if_hopeless(FitState& state) const {
    if (state.non_finite_steps >= most_in_a_row &&
        state.non_finite_steps * steps_per_skip > state.total_steps) {
      end_for_skips(state);
    }
  }

  void end_for_skips(FitState& state) const {
    state.fail_for(
        fmt::format("{} of {} {} skipped for numbers that are not finite, and a run may skip 1%",
                    state.non_finite_steps, plural(state.result.steps, "step"),
                    state.non_finite_steps == 1 ? "was" : "were"),
        advice(state));
  }

  std::string advice(const FitState& state) const {
    if (trainer_.options().exact) {
      return fmt::format(
          "--exact takes a micro-batch's gradient only up to {}. Scale the labels and inputs to "
          "about 1, or leave --exact out.",
          format_count(largest_exact_gradient));
    }
    if (state.result.skipped_steps == state.result.steps) {
      return "No step has changed the weights, so look for huge values in the inputs and labels.";
    }
    return "Look for huge values in the data, or lower the learning rate or add a warm-up.";
  }

  std::string describe(const std::vector<int>& ranks) const {
    if (ranks.empty()) return "in the sum over the ranks";
    std::vector<std::string> names;
    names.reserve(ranks.size());
    for (const int rank : ranks) names.push_back(name_of_rank(strategy_.communicator(), rank));
    return "on " + format_list(names);
  }

  const Trainer& trainer_;
  const Strategy& strategy_;
  bool keeps_best_;
};

}  // namespace

std::unique_ptr<FitObserver> watch_divergence(const Trainer& trainer, const Monitor& monitor) {
  return std::make_unique<DivergenceWatch>(trainer, monitor);
}

}  // namespace lockstep
