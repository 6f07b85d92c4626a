#include "train/policy.hpp"

#include <algorithm>
#include <array>

#include "train/agreement.hpp"
#include "train/backends.hpp"

namespace lockstep {
namespace {

/// Below this many weights, half an update saves less than its two further meetings cost.
constexpr std::int64_t fewest_sharded_weights = 1 << 15;

std::int64_t count_weights(const Program& training) {
  std::int64_t weights = 0;
  for (const NamedValue& gradient : training.gradients) {
    weights += training.types[gradient.value].shape.elements();
  }
  return weights;
}

/// The weights' all-gather cannot hide behind backward as the gradient's does. That costs nothing
/// only between the CPUs of one host, which do the copying themselves either way.
bool sharding_is_faster(const Strategy& strategy, const Program& training) {
  const std::vector<std::string>& hosts = strategy.communicator().hosts();
  return !strategy.device().asynchronous() &&
         std::ranges::count(hosts, hosts.front()) == std::ssize(hosts) &&
         count_weights(training) >= fewest_sharded_weights;
}

}  // namespace

StepPolicy choose_policy(const Strategy& strategy, const Program& training,
                         const TrainerOptions& options) {
  constexpr std::array modes{"auto", "replicated", "sharded"};
  require_agreement(
      strategy.communicator(),
      {{"the update", modes.at(static_cast<std::size_t>(options.update))},
       {"the compression", options.compression == Compression::none ? "none" : "bf16"}});
  if (strategy.ranks() == 1) return {};

  StepPolicy policy{.sharded = options.update == UpdateMode::automatic
                                   ? sharding_is_faster(strategy, training)
                                   : options.update == UpdateMode::sharded,
                    .compression = options.compression};
  if (policy.compression != Compression::none) {
    policy.notices.emplace_back(
        "gradients are rounded to bf16 in messages: the training depends on the ranks");
  }
  return policy;
}

}  // namespace lockstep
