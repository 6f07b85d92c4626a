#include <chrono>
#include <ctime>

#include <fmt/chrono.h>

#include <lockstep/train/stopping.hpp>
#include <lockstep/train/trainer.hpp>

#include "app/catalog.hpp"
#include "app/commands.hpp"
#include "app/data/inputs.hpp"
#include "app/labels.hpp"
#include "app/pretrained.hpp"
#include "app/rates.hpp"
#include "app/runs/origin.hpp"
#include "app/runs/resuming.hpp"
#include "app/runs/split.hpp"
#include "app/saved_run.hpp"
#include "app/wiring.hpp"

namespace lockstep::app {
namespace {

models::Task task_for(const Resolved& resolved, const data::Source& source) {
  models::Task task = task_of(resolved, source.encoding());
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

/// A resumed run reads its data as it did before, which explains errors that a new run would not
/// get.
data::Split open_training_data(Communicator& communicator, const Origin& origin) {
  try {
    return open_data(origin.resolved, communicator, origin.history);
  } catch (const InputError& error) {
    if (!origin.history.resumes) throw;
    throw InputError(
        fmt::format("{}\n{} holds a run, which can only go on with its own data. For a new run, "
                    "give another --out.",
                    error.what(), origin.resolved.settings.out.string()));
  }
}

FitResult fit(Communicator& communicator, Origin origin) {
  const auto start = std::chrono::steady_clock::now();
  Resolved& resolved = origin.resolved;
  Strategy strategy(communicator, strategy_options(resolved.settings));
  const data::Split data = open_training_data(communicator, origin);
  if (!origin.history.resumes) {
    require_pixels(resolved, *data.train);
    require_two_classes(communicator, *data.train);
  }
  if (origin.init_data && data.validation) {
    origin.init_data->require_unseen(communicator, resolved.settings, *data.validation);
  }
  settle_warmup(resolved, *data.train);

  Settings settings = with_scaled_rates(resolved.settings);
  const bool goes_on = has_progress(communicator, settings);
  if (goes_on && is_init_gone(communicator, settings)) settings.init.clear();
  const models::Task task = task_for(resolved, *data.train);
  FitOptions options = fit_options(settings, data);
  options.settings = fixed_settings(resolved);
  if (strategy.rank() == 0) {
    const SplitDigest digest = digest_of_split(communicator, settings);
    options.files = files_to_keep(resolved, task, data.train->encoding(), digest.text);
    // The data may move between jobs, and the times of its files would then differ.
    if (digest.is_of_contents)
      options.settings.push_back({"the training data's digest", digest.text});
  }

  strategy.print(strategy.description());
  for (const std::string& notice : resolved.notices) strategy.print(notice);
  if (settings.scale_lr > 0) {
    strategy.print(fmt::format(
        "the learning rate is scaled from {:g} at a batch of {} to {:g} at {}; warm-up steps: {}",
        resolved.settings.lr, settings.scale_lr, settings.lr, settings.batch_size,
        options.schedule.warmup_steps));
  }
  const Model model = resolved.architecture.model(task);
  if (settings.init.empty() && !goes_on) require_trainable_head(model, settings.freeze);
  TrainerOptions training = trainer_options(settings);
  training.init_classes = origin.init_classes(data.train->encoding(), task.classes.value_or(0));
  training.resumes = goes_on;
  Trainer trainer(strategy, model, named(built_in_optimizers(), settings.optimizer).make(settings),
                  training);
  if (settings.max_time.count() > 0) {
    options.max_time = std::chrono::floor<std::chrono::milliseconds>(
        start + settings.max_time - std::chrono::steady_clock::now());
  }
  return trainer.fit(data.train, options);
}

FitResult fit_on_threads(const Communicator& processes, const Origin& origin) {
  if (processes.size() > 1) {
    throw InputError(
        fmt::format("--replicas runs its ranks in one process, and {} were launched.\nLeave out "
                    "either --replicas or the launcher.",
                    processes.size()));
  }
  FitResult result;
  run_on_threads(static_cast<int>(origin.resolved.settings.replicas), [&](Communicator& replicas) {
    FitResult own = fit(replicas, origin);
    if (replicas.rank() == 0) result = std::move(own);
  });
  return result;
}

}  // namespace

void train(Communicator& communicator, const CommandLine& line) {
  const Origin origin = find_origin(communicator, line);
  const Resolved& resolved = origin.resolved;
  // Mistakes in these should not wait until the data is read, or for the first evaluation.
  checkpoint_options(resolved.settings);
  monitor_of(resolved.settings);
  require_same_options(communicator, resolved.values);
  const FitResult result = resolved.settings.replicas > 1 ? fit_on_threads(communicator, origin)
                                                          : fit(communicator, origin);
  if (!result.stopped()) return;
  throw Stopped(fmt::format("to resume the run, launch this on any number of ranks:\n{}",
                            resume_command(line, resolved.settings, result.out)));
}

}  // namespace lockstep::app
