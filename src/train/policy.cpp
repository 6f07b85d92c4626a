#include "train/policy.hpp"

#include <array>

#include "collectives/engine.hpp"
#include "core/fail.hpp"
#include "train/agreement.hpp"
#include "train/backends.hpp"
#include "train/internals.hpp"

namespace lockstep {
namespace {

/// Below this many weights, half an update saves less than its two further meetings cost
/// (`bench/splitting update`).
constexpr std::int64_t fewest_sharded_weights = 1 << 19;

std::int64_t count_weights(const Program& training) {
  std::int64_t weights = 0;
  for (const NamedValue& gradient : training.gradients) {
    weights += training.types[gradient.value].shape.elements();
  }
  return weights;
}

bool on_cpus_of_one_host(const Strategy& strategy) {
  return !device_of(strategy).asynchronous() &&
         Communicator::Impl::of(strategy.communicator()).one_host();
}

/// The weights' all-gather cannot hide behind backward as the gradient's does. That costs nothing
/// only between the CPUs of one host, which do the copying themselves either way.
bool sharding_is_faster(const Strategy& strategy, const Program& training) {
  return on_cpus_of_one_host(strategy) && count_weights(training) >= fewest_sharded_weights;
}

void require_same_choices(Communicator& communicator, const TrainerOptions& options) {
  constexpr std::array modes{"auto", "replicated", "sharded"};
  require_agreement(
      communicator,
      {{"the update", modes.at(static_cast<std::size_t>(options.update))},
       {"the compression", options.compression == Compression::none ? "none" : "bf16"},
       {"the sums", options.exact ? fmt::format("exact ones of {} examples", options.micro_batch)
                                  : "rounded ones"},
       {"the steps of a round", std::to_string(options.sync_every)}});
}

void refuse(std::string_view option, bool given, std::string_view other, std::string_view reason) {
  if (given)
    reject("{} cannot be used with {}: {}.\nLeave one of the two out.", option, other, reason);
}

void check_exact(const Strategy& strategy, const TrainerOptions& options) {
  if (options.micro_batch < 1)
    reject("exact training needs a micro-batch, which is its unit of work.");
  refuse("--exact", options.batch_norm == BatchNorm::sync, "--batch-norm sync",
         "each micro-batch is computed alone");
  refuse("--exact", options.update == UpdateMode::sharded, "--update sharded",
         "the norms would depend on the shares");
  refuse("--exact", options.compression != Compression::none, "--compress",
         "each rank would round its own part");
  refuse("--exact", options.sync_every > 1, "--sync-every",
         "the steps that ranks take alone depend on their number");
  if (!backend_of(strategy).alike) {
    reject(
        "--exact needs ranks that round alike, and these differ in build or device.\nStart one "
        "program on one kind of device.");
  }
  std::array threads{device_of(strategy).asynchronous() ? 1 : strategy.threads()};
  strategy.communicator().all_reduce(threads, Reduction::max);
  if (threads[0] > 1) {
    reject(
        "--exact computes each micro-batch on one thread, and a rank has {}.\n"
        "Use --threads 1, and more ranks or --replicas for more cores.",
        threads[0]);
  }
}

void check_local(const TrainerOptions& options) {
  refuse("--sync-every", options.batch_norm == BatchNorm::sync, "--batch-norm sync",
         "ranks do not meet within a step");
  refuse("--sync-every", options.update == UpdateMode::sharded, "--update sharded",
         "a rank that steps alone updates every weight");
  refuse("--sync-every", options.compression != Compression::none, "--compress",
         "the ranks exchange weights, and bf16 would lose their small changes");
}

}  // namespace

BatchNorm batch_norm_of(const TrainerOptions& options) {
  const bool apart = options.micro_batch > 0 || options.sync_every > 1;
  return options.batch_norm.value_or(apart ? BatchNorm::local : BatchNorm::sync);
}

StepPolicy choose_policy(const Strategy& strategy, const Program& training,
                         const TrainerOptions& options) {
  require_same_choices(strategy.communicator(), options);
  if (options.sync_every < 1) reject("a round cannot have {} steps", options.sync_every);
  if (options.exact) {
    check_exact(strategy, options);
    return {.exact = true};
  }
  if (options.sync_every > 1) {
    check_local(options);
    return {.alone = true,
            .notices = {fmt::format(
                "ranks average their weights every {} steps: the training depends on the ranks",
                options.sync_every)}};
  }
  if (strategy.ranks() == 1) return {};

  const bool alike = backend_of(strategy).alike;
  StepPolicy policy{.sharded = options.update == UpdateMode::automatic
                                   ? !alike || sharding_is_faster(strategy, training)
                                   : options.update == UpdateMode::sharded,
                    .compression = options.compression};
  if (!alike) {
    policy.notices.push_back(fmt::format("the ranks differ in build or device, so {}",
                                         policy.sharded
                                             ? "each weight is updated by one of them"
                                             : "with --update replicated they may come apart"));
  }
  if (policy.compression != Compression::none) {
    policy.notices.push_back(fmt::format(
        "gradients are rounded to bf16 in messages{}: the training depends on the ranks",
        on_cpus_of_one_host(strategy) ? ", though not in shared memory" : ""));
  }
  return policy;
}

}  // namespace lockstep
