#include <ctime>

#include <fmt/chrono.h>

#include <lockstep/train/trainer.hpp>

#include "app/catalog.hpp"
#include "app/commands.hpp"
#include "app/data/inputs.hpp"
#include "app/rates.hpp"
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
  return fmt::format("runs/{}-{:%Y%m%d-%H%M%S}", settings.model.stem().string(),
                     fmt::localtime(std::time(nullptr)));
}

FitOptions fit_options(const Settings& settings, const data::Split& data) {
  return {.epochs = settings.epochs,
          .steps = settings.steps,
          .batch_size = settings.batch_size,
          .shuffle = settings.shuffle,
          .schedule = schedule_of(settings, *data.train),
          .validation = data.validation,
          .eval_every = settings.eval_every,
          .log_every = settings.log_every,
          .out = settings.out.empty() ? new_folder(settings) : settings.out,
          .number_out = settings.out.empty()};
}

}  // namespace

void train(Communicator& communicator, const CommandLine& line) {
  Resolved resolved = resolve(line);
  require_same_options(communicator, resolved.values);
  Strategy strategy(communicator, strategy_options(resolved.settings));
  const data::Split data = open_data(resolved, communicator);
  settle_warmup(resolved, *data.train);

  const Settings settings = with_scaled_rates(resolved.settings);
  const models::Task task = task_for(resolved, *data.train);
  FitOptions options = fit_options(settings, data);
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
  trainer.fit(data.train, options);
}

}  // namespace lockstep::app
