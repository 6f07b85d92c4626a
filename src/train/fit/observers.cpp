#include "train/fit/observers.hpp"

#include <cmath>
#include <limits>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "train/fit/bad_examples.hpp"
#include "train/fit/read_failures.hpp"

namespace lockstep {
namespace {

class LossAverage final : public FitObserver {
 public:
  void after_step(FitState& state) override {
    if (!state.last.skipped) {
      state.epoch_loss += state.last.loss * static_cast<double>(state.last.targets);
      state.epoch_targets += static_cast<double>(state.last.targets);
    }
    state.result.train_loss = state.epoch_targets > 0 ? state.epoch_loss / state.epoch_targets
                                                      : std::numeric_limits<double>::quiet_NaN();
    if (state.step.ends_epoch) state.epoch_loss = state.epoch_targets = 0;
  }
};

class ReplicaComparison final : public FitObserver {
 public:
  ReplicaComparison(Trainer& trainer, std::int64_t every) : trainer_(trainer), every_(every) {}

  bool needs_rest_after(const FitStep& step) const override { return step.is_multiple_of(every_); }

  void review(FitState& state) override {
    if (needs_rest_after(state.step) && !state.step.is_last) trainer_.check_replicas();
  }

  void on_finish(FitState& state) override {
    if (state.is_finished()) state.result.replica_hashes = trainer_.check_replicas();
  }

 private:
  Trainer& trainer_;
  std::int64_t every_;
};

class Validation final : public FitObserver {
 public:
  Validation(Trainer& trainer, const FitOptions& options, BadExamples& bad_examples,
             const ReadFailures& failures)
      : trainer_(trainer),
        options_(options),
        bad_examples_(bad_examples),
        failures_(failures),
        dataset_(failures.watch(bad_examples.watch(options.validation))) {}

  bool needs_rest_after(const FitStep& step) const override {
    return evaluates_after(step, options_);
  }

  void review(FitState& state) override {
    if (!needs_rest_after(state.step)) return;
    Evaluation evaluation = trainer_.evaluate(dataset_, options_.batch_size);
    failures_.share(state);
    if (!state.fault) bad_examples_.record(bad_examples_.after_evaluation(), state);
    state.postponed = state.fault != nullptr;
    if (state.postponed) return;
    state.result.validation = std::move(evaluation);
    state.evaluated_at = state.result.steps;
  }

 private:
  Trainer& trainer_;
  const FitOptions& options_;
  BadExamples& bad_examples_;
  const ReadFailures& failures_;
  data::Dataset dataset_;
};

class MetricWatch final : public FitObserver {
 public:
  explicit MetricWatch(const Monitor& monitor) : monitor_(monitor) {}

  void on_start(FitState& state) override {
    if (!state.postponed) decide(state);
  }

  void review(FitState& state) override {
    if (!state.just_evaluated()) return;
    const double value = value_in(state.result.validation.value());
    std::optional<Best>& best = state.result.best;
    const double sign = monitor_.higher_is_better ? 1 : -1;
    ++state.evaluations_since_best;
    if (std::isfinite(value) && (!best || sign * value > sign * best->value)) {
      best = {state.result.steps, value};
      state.best_evaluation = *state.result.validation;
      state.evaluations_since_best = 0;
    }
    decide(state);
  }

 private:
  double value_in(const Evaluation& evaluation) const {
    const auto found = evaluation.metrics.find(monitor_.metric);
    if (found != evaluation.metrics.end()) return found->second;
    std::vector<std::string> names;
    for (const auto& [name, value] : evaluation.metrics) names.push_back(name);
    reject("the model has no metric \"{}\" to monitor.\nIt has {}.", monitor_.metric,
           format_list(names));
  }

  void decide(FitState& state) const {
    if (state.step.is_last || state.fault || !is_out_of_patience(state, monitor_)) return;
    state.result.ending = Ending::patience;
    state.cause = fmt::format("val_{} has not improved in {}", monitor_.metric,
                              plural(state.evaluations_since_best, "evaluation"));
  }

  const Monitor& monitor_;
};

}  // namespace

std::unique_ptr<FitObserver> average_loss() {
  return std::make_unique<LossAverage>();
}

std::unique_ptr<FitObserver> compare_replicas(Trainer& trainer, std::int64_t every) {
  return std::make_unique<ReplicaComparison>(trainer, every);
}

std::unique_ptr<FitObserver> validate(Trainer& trainer, const FitOptions& options,
                                      BadExamples& bad_examples, const ReadFailures& failures) {
  return std::make_unique<Validation>(trainer, options, bad_examples, failures);
}

std::unique_ptr<FitObserver> watch_metric(const Monitor& monitor) {
  return std::make_unique<MetricWatch>(monitor);
}

}  // namespace lockstep
