// The checks before a loop that involve more than one setting, or the data.

#include <algorithm>
#include <string>
#include <vector>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "train/fit.hpp"

namespace lockstep {
namespace {

/// Far beyond any real run, and small enough that no count of examples overflows.
constexpr std::int64_t most_examples = std::int64_t{1} << 60;

bool is_endless(const data::Source& source) {
  return source.size() == data::Source::endless;
}

template <class Options>
void check_length(const data::Source& source, const Options& options) {
  if ((options.epochs > 0) == (options.steps > 0)) {
    reject(
        "give the length of the run either in epochs or in steps.\nSet one of the two options, and "
        "leave the other at 0.");
  }
  if (options.epochs > 0 && is_endless(source)) {
    reject("{} is endless, so it has no epochs.\nGive the length of the run in steps.",
           source.name());
  }
  if (options.epochs > most_examples / source.size() ||
      options.steps > most_examples / options.batch_size) {
    reject("the run would take more than 2^60 examples.\nGive fewer epochs or steps.");
  }
}

void check_combinations(const Trainer& trainer, const Context& context, const FitOptions& options) {
  if (options.monitor.patience > 0 && !options.validation) {
    reject(
        "`Monitor::patience` needs a validation set.\nGive `FitOptions::validation`, or hold "
        "examples out with `HeldOut::fraction`.");
  }
  if (const double peak = optim::learning_rate(trainer.optimizer());
      options.schedule.min_lr > peak) {
    reject(
        "the least learning rate, {}, is above the learning rate, {}.\nLower `Schedule::min_lr`.",
        options.schedule.min_lr, peak);
  }
  if (options.trace && options.out.empty()) {
    reject("a trace goes into the run's folder, and this run has none.\nSet `FitOptions::out`.");
  }
  if (options.profile && context.asynchronous_ranks > 0) {
    reject(
        "`FitOptions::profile` times operations on the host, which for a GPU only enqueues them.\n"
        "Run the job under Nsight Systems, or use `StrategyOptions::device = DeviceKind::cpu`.");
  }
}

void check_data(const Trainer& trainer, const data::Source& source) {
  if (source.size() <= 0) reject("{} has no examples", source.name());
  trainer.check_fits(source);
}

/// Exact training and balancing both count on one global batch that may be cut anywhere.
void check_division(const TrainStep& step, const data::Sampler& sampler,
                    const FitOptions& options) {
  const bool exact = step.options().exact;
  if ((exact || options.balance) && sampler.options().shard_by != data::ShardBy::example) {
    reject(
        "{} needs every rank to be able to read every example.\n"
        "Use `FitOptions::shard_by = ShardBy::example`.",
        exact ? "`TrainerOptions::exact`" : "`FitOptions::balance`");
  }
  if (exact && options.skip_bad > 0) {
    reject(
        "`TrainerOptions::exact` cannot be used with `FitOptions::skip_bad`: a missing example "
        "would shift one rank's micro-batches.\nLeave one of the two out.");
  }
  if (options.balance && step.options().staleness > 0) {
    reject(
        "`FitOptions::balance` cannot be used with `TrainerOptions::staleness`: the ranks would "
        "have to wait for one another to compare their speeds.\nLeave one of the two out.");
  }
  if (options.balance && !step.sync().traits().allows_balancing) {
    reject(
        "`FitOptions::balance` cannot be used with `TrainerOptions::sync_every`: the examples that "
        "a rank learns from alone would depend on timing.\nLeave one of the two out.");
  }
  if (options.balance && !step.context().can_time_ranks()) {
    reject(
        "`FitOptions::balance` cannot see how long a GPU waits inside NCCL.\n"
        "Add `CommunicatorOptions::collective = Collective::mpi`.");
  }
}

template <class Options>
data::Sampler sampler_for(const Trainer& trainer, const data::Source& source,
                          const Options& options, data::ShardBy shard_by) {
  return {source,
          {.batch_size = options.batch_size,
           .shuffle = options.shuffle,
           .seed = trainer.options().seed,
           .ranks = trainer.strategy().ranks(),
           .shard_by = shard_by,
           .grain = trainer.options().exact ? trainer.options().micro_batch : 1}};
}

/// Each note comes once, though a set that was split has the same notes in both parts.
std::vector<std::string> notes_on(const data::Source& training, const data::Dataset& validation,
                                  const data::Sampler& sampler) {
  std::vector<std::string> all;
  for (const std::vector<std::string>& notes :
       {training.notes(), validation ? validation->notes() : std::vector<std::string>(),
        sampler.notes()}) {
    for (const std::string& note : notes) {
      if (std::ranges::count(all, note) == 0) all.push_back(note);
    }
  }
  return all;
}

/// A short trial of a long recipe is a fair use, so a schedule that outlasts the run only gets a
/// note.
void note_schedule(const Trainer& trainer, const optim::Schedule& schedule, std::int64_t steps) {
  const Strategy& strategy = trainer.strategy();
  const double peak = optim::learning_rate(trainer.optimizer());
  if (peak == 0) strategy.print("note: the learning rate is 0, so no parameter will change");
  if (schedule.warmup_steps > steps) {
    strategy.print(
        fmt::format("note: the warm-up of {} outlasts the run's {}, so the learning rate reaches "
                    "only {:g} of {:g}",
                    plural(schedule.warmup_steps, "step"), format_count(steps),
                    schedule.rate(peak, steps - 1, steps), peak));
  }
  const auto late =
      std::ranges::count_if(schedule.milestones, [&](std::int64_t step) { return step >= steps; });
  if (schedule.decay == optim::Decay::step && late > 0) {
    strategy.print(fmt::format("note: the run ends after {}, before {} of the learning rate",
                               plural(steps, "step"), plural(late, "milestone")));
  }
}

}  // namespace

FitPlan preflight(Trainer& trainer, const TrainStep& step, const data::Dataset& dataset,
                  const FitOptions& options) {
  if (!dataset) reject("fit needs a training set, but was given a null one");
  check_data(trainer, *dataset);
  if (options.validation) {
    check_data(trainer, *options.validation);
    if (is_endless(*options.validation)) {
      reject("{} is endless, so it cannot be a validation set", options.validation->name());
    }
  }
  // A resume shows the first difference, so causes are declared before their effects.
  SettingsTable settings;
  settings.add_dataset("train_data", "the training set", dataset.get());
  settings.add_dataset("validation_data", "the validation set", options.validation.get());
  declare_settings(settings, trainer.optimizer(), trainer.options());
  declare_settings(settings, step, options);
  const Strategy& strategy = trainer.strategy();
  settings.require_agreement(strategy.communicator());
  check_length(*dataset, options);
  check_combinations(trainer, step.context(), options);
  const data::Sampler sampler = sampler_for(trainer, *dataset, options, options.shard_by);
  check_division(step, sampler, options);

  for (const std::string& note : notes_on(*dataset, options.validation, sampler))
    strategy.print(note);
  note_schedule(trainer, options.schedule,
                options.steps + options.epochs * sampler.steps_per_epoch());
  strategy.print(
      trainer.plan(std::min(options.batch_size, dataset->size()), sampler.largest_share()));
  return {settings, sampler};
}

data::Sampler preflight(Trainer& trainer, const data::Dataset& dataset,
                        const LoopOptions& options) {
  if (!dataset) reject("expected a data set, found a null one");
  SettingsTable settings;
  settings.add_dataset("data", "the data set", dataset.get());
  declare_settings(settings, options);
  settings.require_agreement(trainer.strategy().communicator());
  check_data(trainer, *dataset);
  check_length(*dataset, options);
  data::Sampler sampler = sampler_for(trainer, *dataset, options, data::ShardBy::example);
  for (const std::string& note : sampler.notes()) trainer.strategy().print(note);
  trainer.plan(options.batch_size, sampler.largest_share());
  return sampler;
}

}  // namespace lockstep
