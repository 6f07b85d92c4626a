#include "app/wiring.hpp"

#include "app/catalog.hpp"

namespace lockstep::app {
namespace {

/// For --exact without --micro-batch. It cannot follow from the ranks, since it decides the bits.
constexpr std::int64_t exact_micro_batch = 16;

}  // namespace

StrategyOptions strategy_options(const Settings& settings) {
  return {.device = named(devices, settings.device).value,
          .precision = named(precisions, settings.precision).value,
          .threads = settings.exact && settings.threads == 0 && settings.device != "cuda"
                         ? 1
                         : static_cast<int>(settings.threads),
          .communicator = {.collective = named(collectives, settings.collective).value,
                           .timeout = settings.timeout}};
}

TrainerOptions trainer_options(const Settings& settings) {
  TrainerOptions options{.seed = static_cast<std::uint64_t>(settings.seed),
                         .micro_batch = settings.micro_batch,
                         .clip_norm = settings.clip_norm,
                         .init = settings.init,
                         .freeze = settings.freeze,
                         .update = named(update_modes, settings.update).value,
                         .compression = named(compressions, settings.compress).value,
                         .exact = settings.exact,
                         .sync_every = settings.sync_every};
  if (options.exact && options.micro_batch == 0) options.micro_batch = exact_micro_batch;
  if (!settings.batch_norm.empty()) {
    options.batch_norm = named(batch_norms, settings.batch_norm).value;
  }
  return options;
}

models::Task task_of(const Resolved& resolved, const data::Encoding& encoding) {
  const Settings& settings = resolved.settings;
  models::Task task;
  if (settings.classes > 0) task.classes = settings.classes;
  if (settings.language_model) task.classes = resolved.language.vocabulary;
  if (resolved.has("dropout")) task.dropout = static_cast<float>(settings.dropout);
  if (resolved.has("loss")) task.objective.loss = named(losses, settings.loss).value;
  task.objective.label_smoothing = static_cast<float>(settings.label_smoothing);
  for (const data::Target& target : encoding.targets) {
    task.objective.label_scales.push_back(static_cast<float>(target.scale));
  }
  return task;
}

}  // namespace lockstep::app
