// Every setting of a trainer and of its loops, declared once. Runs store the keys and the values of
// those that a resume may not change, so changing one of those takes a migration.
#include "runtime/settings.hpp"

#include <algorithm>
#include <array>
#include <variant>

#include <fmt/ranges.h>

#include "optim/rules.hpp"
#include "step/lora.hpp"
#include "train/callbacks.hpp"
#include "train/fit.hpp"

namespace lockstep {
namespace {

constexpr SettingRules fixed{.on_resume = OnResume::same};
constexpr SettingRules at_least_0{.least = 0};
constexpr SettingRules at_least_1{.least = 1};

std::string list_of(const auto& values) {
  return fmt::format("[{}]", fmt::join(values, ", "));
}

std::string list_if_any(const auto& values) {
  return values.empty() ? "" : list_of(values);
}

/// Each optimizer has some of these. `optim::assign` checks their bounds.
void declare_numbers(SettingsTable& table, const std::string& prefix, const std::string& owner,
                     const auto& chosen) {
  const auto add = [&](const std::string& key, const auto& value) {
    table.add(fmt::format("{}.{}", prefix, key), fmt::format("{}'s {}", owner, key), value, fixed);
  };
  add("lr", chosen.lr);
  add("weight_decay", chosen.weight_decay);
  if constexpr (requires { chosen.momentum; }) add("momentum", chosen.momentum);
  if constexpr (requires { chosen.nesterov; }) add("nesterov", chosen.nesterov ? "true" : "");
  if constexpr (requires { chosen.trust; }) add("trust", chosen.trust);
  if constexpr (requires { chosen.beta1; }) {
    add("beta1", chosen.beta1);
    add("beta2", chosen.beta2);
    add("epsilon", chosen.epsilon);
  }
}

void declare_optimizer(SettingsTable& table, const optim::Optimizer& optimizer) {
  const auto declare = [&](const std::string& key, const std::string& label,
                           const optim::Single& single) {
    table.add(key, label, optim::name_of(single), fixed);
    std::visit([&](const auto& chosen) { declare_numbers(table, key, label, chosen); }, single);
  };
  const optim::Groups all = optim::as_groups(optimizer);
  declare("optimizer", "the optimizer", all.rest);
  std::vector<std::string> patterns;
  patterns.reserve(all.groups.size());
  for (const optim::Group& group : all.groups) patterns.push_back(group.pattern);
  table.add("optimizer.groups", "`Groups::groups`", list_if_any(patterns), fixed);
  for (int index = 0; const optim::Group& group : all.groups) {
    declare(fmt::format("optimizer.groups.{}", index++),
            fmt::format("the \"{}\" group's optimizer", group.pattern), group.optimizer);
  }
}

void declare_schedule(SettingsTable& table, const optim::Schedule& schedule) {
  table.add("schedule.decay", "`Schedule::decay`",
            name_in(std::array{"constant", "step", "cosine"}, schedule.decay), fixed);
  table.add("schedule.min_lr", "`Schedule::min_lr`", schedule.min_lr,
            {.least = 0, .on_resume = OnResume::same});
  table.add("schedule.factor", "`Schedule::factor`", schedule.factor,
            {.least = 0, .on_resume = OnResume::same});
  table.add("schedule.warmup_steps", "`Schedule::warmup_steps`", schedule.warmup_steps,
            {.least = 0, .on_resume = OnResume::same_unless_longer});
  table.add("schedule.milestones", "`Schedule::milestones`", list_of(schedule.milestones),
            {.on_resume = OnResume::same_unless_longer});
  table.add("schedule.multiplier", "`Schedule::multiplier`",
            schedule.multiplier ? "a function" : "", fixed);
  for (const std::int64_t milestone : schedule.milestones) {
    table.add("schedule.milestone", "a milestone", milestone, at_least_0);
  }
}

/// The mode matters only to a model that has a batch norm.
std::string batch_norm_mode(const TrainStep& step) {
  const bool has_batch_norm = std::ranges::any_of(
      step.program().variables,
      [](const Variable& variable) { return variable.name.ends_with("running_mean"); });
  if (!has_batch_norm) return {};
  return batch_norm_of(step.options()) == BatchNorm::local ? "local" : "sync";
}

}  // namespace

void declare_settings(SettingsTable& table, const optim::Optimizer& optimizer,
                      const TrainerOptions& options) {
  table.add("seed", "`TrainerOptions::seed`", options.seed, fixed);
  declare_optimizer(table, optimizer);
  table.add("ema", "`TrainerOptions::ema`", options.ema == 0 ? "" : fmt::to_string(options.ema),
            fixed);
  table.add("clip_norm", "`TrainerOptions::clip_norm`", options.clip_norm, fixed);
  table.add("freeze", "`TrainerOptions::freeze`", list_of(options.freeze), fixed);
  table.add("train_only", "`TrainerOptions::train_only`", list_if_any(options.train_only), fixed);
  const Adapters adapters = adapters_of(options.lora);
  table.add("lora", "`LoraOptions::rank`", adapters.rank == 0 ? "" : fmt::to_string(adapters.rank),
            fixed);
  table.add("lora.scale", "`LoraOptions::alpha` over the rank",
            adapters.rank == 0 ? "" : fmt::to_string(adapters.scale), fixed);
  table.add("lora.targets", "`LoraOptions::targets`", list_if_any(adapters.targets), fixed);
  table.add("init_anew", "`TrainerOptions::init_anew`", list_if_any(options.init_anew),
            {.on_resume = OnResume::same_if_given});
  if (!options.init_anew.empty() && options.init.empty() && !options.resumes) {
    reject(
        "`TrainerOptions::init_anew` needs `TrainerOptions::init`. Without it, all starts anew.");
  }
  table.add("recompute", "`TrainerOptions::recompute`",
            name_in(std::array{"none", "on"}, options.recompute));
  table.add("exact", "`TrainerOptions::exact`", options.exact, fixed);
  // In exact training, the size of a micro-batch affects the bits of the result.
  table.add("exact.micro_batch", "the `TrainerOptions::micro_batch` of exact training",
            options.exact ? std::to_string(options.micro_batch) : "", fixed);
  table.add("sync_every", "`TrainerOptions::sync_every`", options.sync_every,
            {.least = 1, .on_resume = OnResume::same});
  table.add("staleness", "`TrainerOptions::staleness`",
            options.staleness == 0 ? "" : fmt::to_string(options.staleness), fixed);
  const std::optional<OuterOptimizer> outer = outer_optimizer_of(options);
  table.add("outer.lr", "`TrainerOptions::outer_lr`", outer ? fmt::to_string(outer->lr) : "",
            fixed);
  table.add("outer.momentum", "`TrainerOptions::outer_momentum`",
            outer ? fmt::to_string(outer->momentum) : "", fixed);
  table.add("compression", "`TrainerOptions::compression`",
            name_in(std::array{"none", "bf16"}, options.compression), fixed);
  table.add("update", "`TrainerOptions::update`",
            name_in(std::array{"auto", "replicated", "sharded"}, options.update));
  table.add("resumes", "TrainerOptions::resumes", options.resumes);
  table.add("has_init", "the first weights", options.init.empty() ? "random ones" : "a file");
}

void declare_settings(SettingsTable& table, const TrainStep& step, const FitOptions& options) {
  table.add("batch_size", "`FitOptions::batch_size`", options.batch_size,
            {.least = 1, .on_resume = OnResume::same});
  table.add("shuffle", "`FitOptions::shuffle`", options.shuffle, fixed);
  table.add("shard_by", "`FitOptions::shard_by`",
            name_in(std::array{"example", "file", "host"}, options.shard_by), fixed);
  declare_schedule(table, options.schedule);
  table.add("monitor.metric", "`Monitor::metric`", options.monitor.metric, fixed);
  table.add("monitor.higher_is_better", "Monitor::higher_is_better",
            options.monitor.higher_is_better, fixed);
  table.add("batch_norm", "batch norm (which `TrainerOptions::micro_batch` makes local)",
            batch_norm_mode(step), {.on_resume = OnResume::same_from_checkpoint});

  // A resume may change the rest. The length has a rule of its own, since it may only grow.
  table.add("epochs", "`FitOptions::epochs`", options.epochs, at_least_0);
  table.add("steps", "`FitOptions::steps`", options.steps, at_least_0);
  table.add("monitor.patience", "`Monitor::patience`", options.monitor.patience, at_least_0);
  table.add("eval_every", "`FitOptions::eval_every`", options.eval_every, at_least_0);
  table.add("check_every", "FitOptions::check_every", options.check_every, at_least_1);
  table.add("stop_at_step", "`FitOptions::stop_at_step`", options.stop_at_step, at_least_0);
  table.add("skip_bad", "`FitOptions::skip_bad`", options.skip_bad, at_least_0);
  table.add("balance", "`FitOptions::balance`", options.balance);
  table.add("trace", "`FitOptions::trace`", options.trace);
  table.add("profile", "`FitOptions::profile`", options.profile);
  table.add("callbacks", "the callbacks", describe_callbacks(options));
  table.add("has_folder", "the run's folder", options.out.empty() ? "none" : "given");
  table.add("checkpoints.enabled", "CheckpointOptions::enabled", options.checkpoints.enabled);
  table.add("checkpoints.steps", "`CheckpointOptions::steps`", options.checkpoints.steps,
            at_least_0);
  // Only rank 0 uses these two.
  table.add("checkpoints.keep", "`CheckpointOptions::keep`", options.checkpoints.keep,
            {.least = 1, .per_rank = true});
  table.add("log_every", "`FitOptions::log_every`", options.log_every,
            {.least = 1, .per_rank = true});
}

void declare_settings(SettingsTable& table, const LoopOptions& options) {
  table.add("batch_size", "LoopOptions::batch_size", options.batch_size, at_least_1);
  table.add("shuffle", "LoopOptions::shuffle", options.shuffle);
  table.add("epochs", "LoopOptions::epochs", options.epochs, at_least_0);
  table.add("steps", "LoopOptions::steps", options.steps, at_least_0);
  table.add("steps_taken", "LoopOptions::steps_taken", options.steps_taken, at_least_0);
}

}  // namespace lockstep
