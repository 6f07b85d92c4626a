#include "train/evaluator.hpp"

#include <cmath>
#include <string>
#include <utility>

#include <lockstep/train/saved_weights.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "runtime/agreement.hpp"
#include "step/state.hpp"

namespace lockstep {
namespace {

double monitored_value(const Evaluation& evaluation, const std::string& metric) {
  const auto found = evaluation.metrics.find(metric);
  if (found != evaluation.metrics.end()) return found->second;
  std::vector<std::string> names;
  for (const auto& [name, value] : evaluation.metrics) names.push_back(name);
  reject("the model has no metric \"{}\" to monitor.\nIt has {}.", metric, format_list(names));
}

/// Returns nothing if the run had neither checkpoints nor patience when it was at its best.
TensorMap read_best_weights(RunFolder& folder, std::int64_t step) {
  if (!is_there(folder.checkpoints().path_of(step))) return {};
  try {
    return read_saved_weights(folder.path(), std::to_string(step)).variables;
  } catch (const InputError& error) {
    const std::string_view message = error.what();
    reject("{}\nIt has the best weights. Restore it, or remove it to end with the last step's.",
           message.substr(0, message.find('\n')));
  }
}

}  // namespace

Evaluator::Evaluator(Trainer& trainer, const FitOptions& options, InputErrors& errors,
                     EvaluationHistory& history)
    : trainer_(trainer),
      options_(options),
      errors_(errors),
      history_(history),
      dataset_(options.validation ? errors.watch_validation(options.validation) : nullptr) {}

bool Evaluator::is_due(const StepInfo& step) const {
  const std::int64_t every = options_.eval_every;
  return dataset_ && (step.is_last || (every > 0 ? step.is_multiple_of(every) : step.ends_epoch));
}

MaybeStop Evaluator::run(std::int64_t number) {
  const Evaluation evaluation = trainer_.evaluate(dataset_, options_.batch_size);
  if (MaybeStop error = errors_.after_evaluation()) return error;
  history_.latest = evaluation;
  history_.latest_step = number;
  ++history_.since_best;

  const Monitor& monitor = options_.monitor;
  const double value = monitored_value(evaluation, monitor.metric);
  const double sign = monitor.higher_is_better ? 1 : -1;
  if (!std::isfinite(value) || (history_.best && sign * value <= sign * history_.best->value)) {
    return {};
  }
  history_.best = {number, value};
  history_.of_best = evaluation;
  history_.since_best = 0;
  if (monitor.patience > 0 && options_.out.empty() && trainer_.strategy().rank() == 0) {
    best_weights_ = trainer_.variables();
  }
  return {};
}

MaybeStop Evaluator::check_patience(const StepInfo& step) const {
  if (step.is_last || !history_.is_out_of_patience(options_.monitor)) return {};
  return Stop{Ending::patience,
              fmt::format("val_{} has not improved in {}", options_.monitor.metric,
                          plural(history_.since_best, "evaluation"))};
}

MaybeStop Evaluator::restore_best(RunFolder* folder) {
  const std::string& metric = options_.monitor.metric;
  if (!history_.best) {
    return Stop::for_failure(
        fmt::format("val_{} was never finite", metric),
        "Lower the learning rate, or look for huge values in the validation set.");
  }
  const std::int64_t step = history_.best->step;
  const Strategy& strategy = trainer_.strategy();
  on_rank_0(strategy.communicator(), Wait::while_active, [&] {
    if (folder != nullptr) best_weights_ = read_best_weights(*folder, step);
  });
  if (all_gather_value(strategy.communicator(), best_weights_.size())[0] == 0) {
    strategy.print(fmt::format(
        "the model is the last step's, since the best, of step {}, has no checkpoint", step));
    return {};
  }
  trainer_.restore(with_model(trainer_.state(), std::exchange(best_weights_, {})));
  model_step_ = step;
  history_.latest = history_.of_best;
  strategy.print(
      fmt::format("the model is that of step {}, whose val_{} was the best", step, metric));
  return {};
}

}  // namespace lockstep
