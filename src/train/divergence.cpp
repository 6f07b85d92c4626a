#include "train/divergence.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "step/accumulator.hpp"

namespace lockstep {
namespace {

/// So many steps in a row that are not finite end the job at once.
constexpr std::int64_t most_in_a_row = 10;
/// A finished run has skipped at most one step in this many.
constexpr std::int64_t steps_per_skip = 100;

/// The name of a trained parameter or a running statistic that is not finite, or nothing.
std::string first_not_finite(const ParameterArena& parameters) {
  for (const auto& [name, tensor] : parameters.read_model()) {
    const ParameterSlot* slot = parameters.find(name);
    if (slot == nullptr || slot >= std::to_address(parameters.reduced().end())) continue;
    const auto is_finite = [](float value) { return std::isfinite(value); };
    if (!std::ranges::all_of(tensor.values<float>(), is_finite)) return name;
  }
  return {};
}

std::string describe_origin(const Communicator& communicator, const std::vector<int>& ranks) {
  if (ranks.empty()) return "in the sum over the ranks";
  std::vector<std::string> names;
  for (const int rank : ranks) names.push_back(name_of_rank(communicator.hosts(), rank));
  return "on " + format_list(names);
}

}  // namespace

MaybeStop DivergenceCheck::check_step() {
  const StepInfo& step = state_.step;
  if (!state_.result.skipped) counts_.in_a_row = 0;
  // A step without targets is skipped too, but says nothing about the weights.
  if (!state_.result.skipped || std::isfinite(state_.result.gradient_norm)) return {};
  counts_.total += step.span;
  const Strategy& strategy = trainer_.strategy();
  const std::string where =
      describe_origin(strategy.communicator(), state_.result.non_finite_ranks);
  strategy.print(
      fmt::format("{}step {} was skipped: its gradient or running statistics are not finite {}",
                  step.span > 1 ? "the round up to " : "", step.number, where));
  if (++counts_.in_a_row == most_in_a_row) {
    fail(
        "training diverged: the gradient was not finite in {} steps in a row, up to step {}, last "
        "{}.\n{}",
        most_in_a_row, step.number, where, remedy());
  }
  return check_total();
}

/// A long run need not go on once its failure is certain. A short one gets to its end anyway.
MaybeStop DivergenceCheck::check_total() const {
  if (counts_.total < most_in_a_row || counts_.total * steps_per_skip <= state_.total_steps) {
    return {};
  }
  return too_many_skips();
}

MaybeStop DivergenceCheck::check_model() const {
  if (counts_.total * steps_per_skip > state_.step.number) return too_many_skips();
  if (state_.skipped_steps == state_.step.number) {
    return Stop::for_failure(
        "no step had an example to learn from",
        state_.bad_examples.empty()
            ? "All labels are below 0, and so are ignored. Check the labels."
            : "`FitOptions::skip_bad` has left them all out. Mend the examples.");
  }
  // The last update can overflow, and no later gradient would show it.
  Communicator& communicator = trainer_.strategy().communicator();
  const std::string name =
      communicator.broadcast_text(communicator.rank() == 0 ? first_not_finite(parameters_) : "");
  if (!name.empty()) return Stop::for_failure(name + " is not finite", remedy());
  // With patience, the model is that of the best evaluation, whose metric is finite.
  const std::optional<Evaluation>& last = state_.evaluations.latest;
  if (monitor_.patience > 0 || !last || last->examples == 0) return {};
  if (std::isfinite(last->metrics.at("loss"))) return {};
  return Stop::for_failure(
      "the validation loss is not finite",
      "Lower the learning rate, or look for huge values in the validation set.");
}

Stop DivergenceCheck::too_many_skips() const {
  return Stop::for_failure(
      fmt::format("{} of {} {} skipped for numbers that are not finite, and a run may skip 1%",
                  counts_.total, plural(state_.step.number, "step"),
                  counts_.total == 1 ? "was" : "were"),
      remedy());
}

std::string DivergenceCheck::remedy() const {
  if (trainer_.options().exact) {
    return fmt::format(
        "`TrainerOptions::exact` takes a micro-batch's gradient only up to {}. Scale the labels "
        "and inputs to about 1, or leave `TrainerOptions::exact` out.",
        format_count(largest_exact_gradient));
  }
  if (state_.skipped_steps == state_.step.number) {
    return "No step has changed the weights, so look for huge values in the inputs and labels.";
  }
  return "Look for huge values in the data, or lower the learning rate or add a warm-up.";
}

}  // namespace lockstep
