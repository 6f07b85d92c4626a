// `fit` uses only what a custom loop can: a sampler, a loader and the trainer's public calls.
#include <algorithm>
#include <memory>
#include <vector>

#include <lockstep/data/loader.hpp>
#include <lockstep/data/sampler.hpp>
#include <lockstep/train/trainer.hpp>

#include "device/device.hpp"
#include "train/fit/observers.hpp"
#include "train/fit/preflight.hpp"
#include "train/inputs.hpp"

namespace lockstep {
namespace {

using Observers = std::vector<std::unique_ptr<FitObserver>>;

/// The timer is first, so that a step's time leaves the others out. Those that measure come before
/// those that report.
Observers observers_of(Trainer& trainer, const FitOptions& options) {
  const Strategy& strategy = trainer.strategy();
  Observers observers;
  observers.push_back(time_steps(strategy.communicator()));
  observers.push_back(average_loss());
  observers.push_back(compare_replicas(trainer, options.check_every));
  if (options.validation) observers.push_back(validate(trainer, options));
  if (!options.out.empty()) observers.push_back(record_run(trainer, options));
  observers.push_back(watch_divergence(strategy.console()));
  observers.push_back(show_progress(strategy.console()));
  return observers;
}

FitState initial_state(const data::Source& source, const data::Sampler& sampler,
                       const FitOptions& options) {
  if (source.size() == data::Source::endless) return {.total_steps = options.steps};
  const std::int64_t per_epoch = sampler.steps_per_epoch();
  const std::int64_t steps = options.steps > 0 ? options.steps : options.epochs * per_epoch;
  return {.total_steps = steps, .total_epochs = ceil_div(steps, per_epoch)};
}

/// Whether to start the step after `step` before its result is in, so that a GPU never idles.
bool may_run_ahead(const Strategy& strategy, const Observers& observers, const FitStep& step) {
  return strategy.device().asynchronous() && !step.is_last &&
         std::ranges::none_of(observers,
                              [&](const auto& one) { return one->needs_trainer_after(step); });
}

}  // namespace

FitResult Trainer::fit(const data::Dataset& dataset, const FitOptions& options) {
  preflight(*this, dataset, options);
  const data::Sampler sampler(*dataset, {.batch_size = options.batch_size,
                                         .shuffle = options.shuffle,
                                         .seed = this->options().seed,
                                         .ranks = strategy().ranks()});
  FitState state = initial_state(*dataset, sampler, options);
  data::LoaderOptions reading = loader_options(strategy(), *dataset, sampler);
  reading.steps = state.total_steps;
  data::Loader loader(dataset, sampler, reading);
  data::Position position = sampler.start();
  const Observers observers = observers_of(*this, options);
  const auto notify = [&](void (FitObserver::*event)(FitState&)) {
    for (const auto& observer : observers) (*observer.*event)(state);
  };
  const auto after = [&, peak = optim::learning_rate(optimizer())](const FitStep& step) -> FitStep {
    const data::GlobalBatch batch = sampler.advance(position);
    return {.number = step.number + 1,
            .epoch = batch.epoch + 1,
            .ends_epoch = batch.ends_epoch,
            .is_last = step.number + 1 == state.total_steps,
            .lr = options.schedule.rate(peak, step.number, state.total_steps)};
  };
  FitStep started;
  const auto start_next = [&] {
    started = after(started);
    start_step(*loader.next(), {.lr = started.lr});
  };

  notify(&FitObserver::on_start);
  while (!state.step.is_last) {
    notify(&FitObserver::before_step);
    if (started.number == state.step.number) start_next();
    state.step = started;
    if (may_run_ahead(strategy(), observers, state.step)) start_next();
    state.last = finish_step();
    state.result.steps = state.step.number;
    state.result.examples_seen += state.last.examples;
    notify(&FitObserver::after_step);
  }
  notify(&FitObserver::on_finish);
  return state.result;
}

}  // namespace lockstep
