#include "train/fit/observers.hpp"

#include <cmath>
#include <limits>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "train/fit/bad_examples.hpp"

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

class DivergenceWatch final : public FitObserver {
 public:
  explicit DivergenceWatch(const Strategy& strategy) : strategy_(strategy) {}

  void after_step(FitState& state) override {
    if (!state.last.skipped) state.non_finite_in_a_row = 0;
    // A step without targets is skipped too, but says nothing about the weights.
    if (!state.last.skipped || std::isfinite(state.last.gradient_norm)) return;
    const std::string where = describe(state.last.non_finite_ranks);
    strategy_.print(fmt::format("{}step {} was skipped: its gradient is not finite {}",
                                state.step.span > 1 ? "the round up to " : "", state.result.steps,
                                where));
    if (++state.non_finite_in_a_row == most_in_a_row) {
      fail(
          "training diverged: the gradient was not finite in {} steps in a row, up to step {}, "
          "last {}.\nLower the learning rate, add a warm-up, or look for huge values in the data.",
          most_in_a_row, state.result.steps, where);
    }
  }

 private:
  static constexpr int most_in_a_row = 10;

  std::string describe(const std::vector<int>& ranks) const {
    if (ranks.empty()) return "in the sum over the ranks";
    std::vector<std::string> names;
    for (const int rank : ranks) {
      names.push_back(fmt::format("rank {} ({})", rank, strategy_.communicator().hosts().at(rank)));
    }
    return "on " + format_list(names);
  }

  const Strategy& strategy_;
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
  Validation(Trainer& trainer, const FitOptions& options, BadExamples& bad_examples)
      : trainer_(trainer),
        options_(options),
        bad_examples_(bad_examples),
        dataset_(bad_examples.watch(options.validation)) {}

  bool needs_rest_after(const FitStep& step) const override {
    return evaluates_after(step, options_);
  }

  void review(FitState& state) override {
    if (!needs_rest_after(state.step)) return;
    Evaluation evaluation = trainer_.evaluate(dataset_, options_.batch_size);
    state.fault = bad_examples_.after_evaluation();
    state.bad_examples = bad_examples_.ids();
    state.postponed = state.fault.has_value();
    if (state.postponed) return;
    state.result.validation = std::move(evaluation);
    state.evaluated_at = state.result.steps;
  }

 private:
  Trainer& trainer_;
  const FitOptions& options_;
  BadExamples& bad_examples_;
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
    if (state.step.is_last || !is_out_of_patience(state, monitor_)) return;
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

std::unique_ptr<FitObserver> watch_divergence(const Strategy& strategy) {
  return std::make_unique<DivergenceWatch>(strategy);
}

std::unique_ptr<FitObserver> compare_replicas(Trainer& trainer, std::int64_t every) {
  return std::make_unique<ReplicaComparison>(trainer, every);
}

std::unique_ptr<FitObserver> validate(Trainer& trainer, const FitOptions& options,
                                      BadExamples& bad_examples) {
  return std::make_unique<Validation>(trainer, options, bad_examples);
}

std::unique_ptr<FitObserver> watch_metric(const Monitor& monitor) {
  return std::make_unique<MetricWatch>(monitor);
}

}  // namespace lockstep
