#include "train/fit/preflight.hpp"

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include <fmt/ranges.h>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "train/agreement.hpp"
#include "train/fit/callbacks.hpp"
#include "train/fit/pace.hpp"

namespace lockstep {
namespace {

/// Far beyond any real run, and small enough that no count of examples overflows.
constexpr std::int64_t most_examples = std::int64_t{1} << 60;

bool is_endless(const data::Source& source) {
  return source.size() == data::Source::endless;
}

template <class T>
void require_at_least(std::string_view name, T value, T least) {
  if (!std::isfinite(static_cast<double>(value)) || value < least) {
    reject("{} is {}, but must be a number of at least {}", name, value, least);
  }
}

void check_length(const data::Source& source, const FitOptions& options) {
  require_at_least<std::int64_t>("batch_size", options.batch_size, 1);
  require_at_least<std::int64_t>("epochs", options.epochs, 0);
  require_at_least<std::int64_t>("steps", options.steps, 0);
  if ((options.epochs > 0) == (options.steps > 0)) {
    reject("give the length of the run either in epochs or in steps");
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

void check_intervals(const FitOptions& options) {
  require_at_least<std::int64_t>("eval_every", options.eval_every, 0);
  require_at_least<std::int64_t>("log_every", options.log_every, 1);
  require_at_least<std::int64_t>("check_every", options.check_every, 1);
  require_at_least<std::int64_t>("stop_at_step", options.stop_at_step, 0);
  require_at_least<std::int64_t>("the steps between checkpoints", options.checkpoints.steps, 0);
  require_at_least<std::int64_t>("the checkpoints to keep", options.checkpoints.keep, 1);
  require_at_least<std::int64_t>("patience", options.monitor.patience, 0);
  if (options.monitor.patience > 0 && !options.validation) {
    reject("--patience needs a validation set.\nGive --val-data or --val-split.");
  }
}

void check_schedule(const optim::Schedule& schedule, double peak) {
  require_at_least<std::int64_t>("warmup_steps", schedule.warmup_steps, 0);
  require_at_least("min_lr", schedule.min_lr, 0.0);
  require_at_least("the schedule's factor", schedule.factor, 0.0);
  for (const std::int64_t milestone : schedule.milestones) {
    require_at_least<std::int64_t>("a milestone", milestone, 0);
  }
  if (schedule.min_lr > peak) {
    reject("the least learning rate, {}, is above the learning rate, {}", schedule.min_lr, peak);
  }
}

void check_data(const Trainer& trainer, const data::Source& source) {
  if (source.size() <= 0) reject("{} has no examples", source.name());
  trainer.check_fits(source);
}

/// --exact and --balance both count on one global batch that may be cut anywhere.
void check_division(const Trainer& trainer, const data::Sampler& sampler,
                    const FitOptions& options) {
  const bool exact = trainer.options().exact;
  if ((exact || options.balance) && sampler.options().shard_by != data::ShardBy::example) {
    reject("{} needs every rank to be able to read every example.\nUse --shard-by example.",
           exact ? "--exact" : "--balance");
  }
  if (exact && options.skip_bad > 0) {
    reject(
        "--exact cannot be used with --skip-bad: a missing example would shift one rank's "
        "micro-batches.\nLeave one of the two out.");
  }
  if (options.balance && trainer.options().sync_every > 1) {
    reject(
        "--balance cannot be used with --sync-every: the examples that a rank learns from alone "
        "would depend on timing.\nLeave one of the two out.");
  }
  if (options.balance && !can_time_ranks(trainer.strategy())) {
    reject("--balance cannot see how long a GPU waits inside NCCL.\nAdd --collective mpi.");
  }
}

std::string describe_size(const data::Dataset& dataset) {
  if (!dataset) return "none";
  return is_endless(*dataset) ? "endless" : plural(dataset->size(), "example");
}

/// Whatever decides which collectives a rank calls, or what it feeds them.
std::vector<Fact> facts_of(const data::Dataset& dataset, const FitOptions& options) {
  const optim::Schedule& schedule = options.schedule;
  const Monitor& monitor = options.monitor;
  const CheckpointOptions& checkpoints = options.checkpoints;
  return {
      {"the size of the training set", describe_size(dataset)},
      {"the size of the validation set", describe_size(options.validation)},
      {"the training set's fingerprint", fmt::format("{:016x}", dataset->fingerprint())},
      {"batch_size", fmt::to_string(options.batch_size)},
      {"epochs", fmt::to_string(options.epochs)},
      {"steps", fmt::to_string(options.steps)},
      {"shuffle", fmt::to_string(options.shuffle)},
      {"the kind of schedule", fmt::to_string(static_cast<int>(schedule.decay))},
      {"warmup_steps", fmt::to_string(schedule.warmup_steps)},
      {"min_lr", fmt::to_string(schedule.min_lr)},
      {"the milestones", fmt::format("[{}]", fmt::join(schedule.milestones, ", "))},
      {"the schedule's factor", fmt::to_string(schedule.factor)},
      {"eval_every", fmt::to_string(options.eval_every)},
      {"check_every", fmt::to_string(options.check_every)},
      {"shard_by", fmt::to_string(static_cast<int>(options.shard_by))},
      {"balance", fmt::to_string(options.balance)},
      {"skip_bad", fmt::to_string(options.skip_bad)},
      {"the monitor",
       fmt::format("{} {}, with patience {}", monitor.higher_is_better ? "highest" : "lowest",
                   monitor.metric, monitor.patience)},
      {"the checkpoints",
       checkpoints.enabled ? fmt::format("steps = {}", checkpoints.steps) : "none"},
      {"the callbacks", check_callbacks(options)},
      {"trace", fmt::to_string(options.trace)},
      {"profile", fmt::to_string(options.profile)},
      {"stop_at_step", fmt::to_string(options.stop_at_step)},
      {"the run's folder", options.out.empty() ? "none" : "given"},
  };
}

/// Each once: a set that was split has the same notes in both parts.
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

/// A short trial of a long recipe is a fair use, so a schedule that outlasts the run is only said.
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

data::Sampler preflight(Trainer& trainer, const data::Dataset& dataset, const FitOptions& options) {
  if (!dataset) reject("fit needs a training set, but was given a null one");
  check_data(trainer, *dataset);
  if (options.validation) {
    check_data(trainer, *options.validation);
    if (is_endless(*options.validation)) {
      reject("{} is endless, so it cannot be a validation set", options.validation->name());
    }
  }
  check_length(*dataset, options);
  check_intervals(options);
  check_schedule(options.schedule, optim::learning_rate(trainer.optimizer()));
  require_agreement(trainer.strategy().communicator(), facts_of(dataset, options));

  const Strategy& strategy = trainer.strategy();
  data::Sampler sampler(*dataset,
                        {.batch_size = options.batch_size,
                         .shuffle = options.shuffle,
                         .seed = trainer.options().seed,
                         .ranks = strategy.ranks(),
                         .shard_by = options.shard_by,
                         .grain = trainer.options().exact ? trainer.options().micro_batch : 1});
  check_division(trainer, sampler, options);
  for (const std::string& note : notes_on(*dataset, options.validation, sampler))
    strategy.print(note);
  note_schedule(trainer, options.schedule,
                options.steps + options.epochs * sampler.steps_per_epoch());
  strategy.print(
      trainer.plan(std::min(options.batch_size, dataset->size()), sampler.largest_share()));
  return sampler;
}

}  // namespace lockstep
