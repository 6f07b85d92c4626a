// `fit` uses only what a custom loop can: a sampler, a loader and the trainer's public calls.
#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include <lockstep/train/stopping.hpp>
#include <lockstep/train/trainer.hpp>

#include "collectives/timeout_scope.hpp"
#include "train/backends.hpp"
#include "train/fit/callbacks.hpp"
#include "train/fit/observers.hpp"
#include "train/fit/pace.hpp"
#include "train/fit/preflight.hpp"
#include "train/fit/process.hpp"
#include "train/fit/resume.hpp"
#include "train/fit/steps.hpp"
#include "train/fit/timing.hpp"
#include "train/internals.hpp"

namespace lockstep {
namespace {

class Observers {
 public:
  /// The timer is first, so that a step's time leaves the others out. Those that measure come
  /// before those that decide, and those before the ones that write.
  Observers(Trainer& trainer, const FitOptions& options, BadExamples& bad_examples,
            const ReadFailures& failures, Steps& steps, RunFolder* folder, FitState& state)
      : state_(state), timing_(trainer, options, steps, folder) {
    const Strategy& strategy = trainer.strategy();
    all_.push_back(timing_.time_steps());
    if (can_time_ranks(strategy)) all_.push_back(watch_pace(trainer, steps, options.balance));
    all_.push_back(average_loss());
    all_.push_back(watch_divergence(trainer, options.monitor));
    all_.push_back(compare_replicas(trainer, options.check_every));
    std::vector<FitObserver*> evaluators;
    if (options.validation) {
      all_.push_back(
          timing_.charge(Phase::evaluation, validate(trainer, options, bad_examples, failures)));
      evaluators.push_back(all_.back().get());
    }
    evaluators.push_back(all_.emplace_back(watch_metric(options.monitor)).get());
    all_.push_back(call_back(strategy.communicator(), options, evaluators));
    all_.push_back(watch_stops(strategy, options, folder));
    if (folder != nullptr) all_.push_back(log_steps(options, *folder));
    if (!options.out.empty()) {
      all_.push_back(timing_.charge(Phase::checkpoint, save_checkpoints(trainer, options, folder)));
    }
    if (options.monitor.patience > 0) all_.push_back(end_with_best(trainer, options, folder));
    if (!options.out.empty()) all_.push_back(record_outcome(trainer, options, folder));
    all_.push_back(timing_.report());
    all_.push_back(show_progress(console_of(strategy)));
  }

  void notify(void (FitObserver::*event)(FitState&)) const {
    for (const auto& one : all_) (*one.*event)(state_);
  }

  std::uint16_t before_step() const {
    std::uint16_t flags = 0;
    for (const auto& one : all_) flags |= one->before_step();
    return flags;
  }

  void review() const {
    for (const auto& one : all_) {
      if (!state_.postponed) one->review(state_);
    }
  }

  bool need_rest_after(const FitStep& step) const {
    return step.is_last || state_.asked != 0 || state_.fault ||
           std::ranges::any_of(all_, [&](const auto& one) { return one->needs_rest_after(step); });
  }

 private:
  FitState& state_;
  Timing timing_;
  std::vector<std::unique_ptr<FitObserver>> all_;
};

void train(Steps& steps, const Observers& observers, FitState& state, bool runs_ahead) {
  observers.notify(&FitObserver::on_start);
  if (std::exchange(state.postponed, false)) observers.review();
  while (!state.is_ending()) {
    const std::uint16_t flags = observers.before_step();
    if (state.at_rest) steps.start(flags);
    // A GPU gets the next step before this one's result is in, so that it never idles.
    if (runs_ahead && !observers.need_rest_after(steps.oldest())) steps.start(flags);
    if (!steps.finish()) continue;
    observers.notify(&FitObserver::after_step);
    observers.review();
  }
}

process::Work work_left(const FitState& state) {
  if (!state.result.stopped()) return process::Work::none;
  // Without a folder, the same command has nothing to go on from.
  const bool saved = !state.result.out.empty();
  if ((state.asked & flag::from_outside) != 0) {
    return saved ? process::Work::halted : process::Work::abandoned;
  }
  return saved ? process::Work::paused : process::Work::none;
}

}  // namespace

FitResult Trainer::fit(const data::Dataset& dataset, const FitOptions& options) {
  // A second phase must not start from the weights of a first that was cut short.
  process::throw_if_halted();
  const HeldSignals held;
  const data::Sampler sampler = preflight(*this, dataset, options);
  const collectives::TimeoutScope timeout_scope(strategy().communicator());
  BadExamples bad_examples(strategy(), options.skip_bad, flag::bad_example);
  OpenRun run = open_run(*this, *dataset, sampler, options, bad_examples, epochs_drawn_);
  FitState& state = run.state;
  if (!run.was_finished) {
    const ReadFailures failures(strategy().communicator());
    Steps steps(*this, dataset, sampler, options.schedule, bad_examples, failures, state);
    const Observers observers(*this, options, bad_examples, failures, steps, run.folder.get(),
                              state);
    train(steps, observers, state,
          backend_of(strategy()).all_asynchronous && this->options().sync_every == 1);
    release_workspace();
    observers.notify(&FitObserver::on_finish);
    // Outside a step, the watchdog does not take idle ranks for stalled ones.
    strategy().communicator().set_step(-1);
  }
  epochs_drawn_ = state.position.epoch() + state.step.epoch - state.step.whole_epochs();
  if (state.fault) std::rethrow_exception(state.fault);
  process::set_work_left(work_left(state));
  return state.result;
}

}  // namespace lockstep
