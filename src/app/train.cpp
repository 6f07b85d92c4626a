#include <chrono>
#include <ctime>

#include <fmt/chrono.h>

#include <lockstep/train/stopping.hpp>
#include <lockstep/train/trainer.hpp>

#include "app/catalog.hpp"
#include "app/commands.hpp"
#include "app/data/inputs.hpp"
#include "app/rates.hpp"
#include "app/runs/resuming.hpp"
#include "app/saved_run.hpp"
#include "app/wiring.hpp"

namespace lockstep::app {
namespace {

models::Task task_for(const Resolved& resolved, const data::Source& source) {
  models::Task task = task_of(resolved);
  const data::Field& label = source.fields().back();
  task.input = source.fields().front().shape;
  if (!task.classes) task.classes = label.classes > 0 ? label.classes : label.shape.elements();
  return task;
}

/// Such as "runs/cnn-20260131-093000".
std::filesystem::path new_folder(const Settings& settings) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  if (localtime_r(&now, &local) == nullptr) {
    throw Error("the clock gives no date to name the run after.\nName a folder with --out.");
  }
  return fmt::format("runs/{}-{:%Y%m%d-%H%M%S}", settings.model.stem().string(), local);
}

FitOptions fit_options(const Settings& settings, const data::Split& data) {
  return {.epochs = settings.epochs,
          .steps = settings.steps,
          .batch_size = settings.batch_size,
          .shuffle = settings.shuffle,
          .balance = settings.balance,
          .shard_by = named(shardings, settings.shard_by).value,
          .skip_bad = settings.skip_bad,
          .schedule = schedule_of(settings, *data.train),
          .validation = data.validation,
          .eval_every = settings.eval_every,
          .monitor = monitor_of(settings),
          .log_every = settings.log_every,
          .out = settings.out.empty() ? new_folder(settings) : settings.out,
          .number_out = settings.out.empty(),
          .checkpoints = checkpoint_options(settings),
          .stop_at_step = settings.stop_at_step,
          .trace = settings.trace,
          .profile = settings.profile};
}

FitResult fit(Communicator& communicator, Resolved resolved) {
  const auto start = std::chrono::steady_clock::now();
  Strategy strategy(communicator, strategy_options(resolved.settings));
  const data::Split data = open_data(resolved, communicator);
  settle_warmup(resolved, *data.train);

  Settings settings = with_scaled_rates(resolved.settings);
  if (can_do_without_init(communicator, settings)) settings.init.clear();
  const models::Task task = task_for(resolved, *data.train);
  FitOptions options = fit_options(settings, data);
  options.settings = fixed_settings(resolved);
  if (strategy.rank() == 0) options.files = files_to_keep(resolved, task, *data.train);

  strategy.print(strategy.description());
  for (const std::string& notice : resolved.notices) strategy.print(notice);
  if (settings.scale_lr > 0) {
    strategy.print(fmt::format(
        "the learning rate is scaled from {:g} at a batch of {} to {:g} at {}; warm-up steps: {}",
        resolved.settings.lr, settings.scale_lr, settings.lr, settings.batch_size,
        options.schedule.warmup_steps));
  }
  Trainer trainer(strategy, resolved.architecture.model(task),
                  named(built_in_optimizers(), settings.optimizer).make(settings),
                  trainer_options(settings));
  if (settings.max_time.count() > 0) {
    options.max_time = std::chrono::floor<std::chrono::milliseconds>(
        start + settings.max_time - std::chrono::steady_clock::now());
  }
  return trainer.fit(data.train, options);
}

FitResult fit_on_threads(const Communicator& processes, const Resolved& resolved) {
  if (processes.size() > 1) {
    throw InputError(
        fmt::format("--replicas runs its ranks in one process, and {} were launched.\nLeave out "
                    "either --replicas or the launcher.",
                    processes.size()));
  }
  FitResult result;
  run_on_threads(static_cast<int>(resolved.settings.replicas), [&](Communicator& replicas) {
    FitResult own = fit(replicas, resolved);
    if (replicas.rank() == 0) result = std::move(own);
  });
  return result;
}

}  // namespace

void train(Communicator& communicator, const CommandLine& line) {
  const Resolved resolved = resolve(line);
  // Mistakes in these should not wait until the data is read, or for the first evaluation.
  checkpoint_options(resolved.settings);
  monitor_of(resolved.settings);
  require_same_options(communicator, resolved.values);
  const FitResult result = resolved.settings.replicas > 1 ? fit_on_threads(communicator, resolved)
                                                          : fit(communicator, resolved);
  if (!result.stopped()) return;
  throw Stopped(fmt::format("to resume the run, launch this on any number of ranks:\n{}",
                            resume_command(line, resolved.settings, result.out)));
}

}  // namespace lockstep::app
