// Translates --optimizer, its settings and --param-group into the library's optimizer.
#include <algorithm>
#include <string_view>

#include "app/catalog.hpp"
#include "app/resolve.hpp"
#include "app/value.hpp"
#include "core/fail.hpp"

namespace lockstep::app {
namespace {

optim::Single single_optimizer(const Settings& settings) {
  const double lr = settings.lr;
  const double decay = settings.weight_decay;
  const double momentum = settings.momentum;
  const double beta1 = settings.beta1;
  const double beta2 = settings.beta2;
  switch (settings.optimizer.value()) {
    case OptimizerKind::sgd:
      return optim::Sgd{
          .lr = lr, .momentum = momentum, .weight_decay = decay, .nesterov = settings.nesterov};
    case OptimizerKind::adam:
      return optim::Adam{.lr = lr, .beta1 = beta1, .beta2 = beta2, .weight_decay = decay};
    case OptimizerKind::adamw:
      return optim::AdamW{.lr = lr, .beta1 = beta1, .beta2 = beta2, .weight_decay = decay};
    case OptimizerKind::muon:
      return optim::Muon{
          .lr = lr, .momentum = momentum, .weight_decay = decay, .beta1 = beta1, .beta2 = beta2};
    case OptimizerKind::lars:
      return optim::Lars{
          .lr = lr, .momentum = momentum, .weight_decay = decay, .trust = settings.trust};
    case OptimizerKind::lamb:
      break;
  }
  return optim::Lamb{.lr = lr, .beta1 = beta1, .beta2 = beta2, .weight_decay = decay};
}

/// The options that a group may set.
bool is_group_key(std::string_view name) {
  return name == "optimizer" || name == "lr" || name == "weight-decay" || name == "momentum" ||
         name == "beta1" || name == "beta2";
}

bool has_key(OptimizerKind kind, std::string_view name) {
  const bool has_only_momentum = kind == OptimizerKind::sgd || kind == OptimizerKind::lars;
  if (name == "momentum") return has_only_momentum || kind == OptimizerKind::muon;
  return !name.starts_with("beta") || !has_only_momentum;
}

/// Reads "GLOB:KEY=VALUE:KEY=VALUE" from its end, since a pattern may have colons too. Returns the
/// pattern, and lays the values over `settings`.
std::string read_group(std::string_view text, Settings& settings) {
  std::string_view rest = text;
  Layer own;
  for (std::size_t colon = 0; (colon = rest.rfind(':')) != std::string_view::npos;) {
    const std::size_t equals = rest.find('=', colon);
    if (equals == std::string_view::npos) break;
    const std::string name = with_dashes(rest.substr(colon + 1, equals - colon - 1));
    if (!is_group_key(name)) {
      reject(
          "--param-group {}: a group cannot set \"{}\".\nIt takes optimizer, lr, weight-decay, "
          "momentum, beta1 and beta2.",
          text, name);
    }
    const Option* const option = find_option(name);
    const std::optional<Value> value = parse(*option, rest.substr(equals + 1));
    if (!value) {
      reject("--param-group {}, {}: expected {}, found \"{}\"", text, name,
             describe_values(*option), rest.substr(equals + 1));
    }
    own.try_emplace(option, *value);
    rest = rest.substr(0, colon);
  }
  if (own.empty() || rest.empty() || rest.find('=') != std::string_view::npos) {
    reject(
        "--param-group: expected a pattern and its settings, found \"{}\".\nPut a colon before "
        "each setting, as in 'fc.*:lr=0.01:weight-decay=0'.",
        text);
  }
  for (const auto& [option, value] : own) store(*option, value, settings);
  for (const auto& [option, value] : own) {
    if (settings.optimizer && !has_key(*settings.optimizer, option->name))
      reject("--param-group {}: the group's optimizer has no {}", text, option->name);
  }
  if (own.has("lr")) settings.lr *= rate_scale(settings);
  return std::string(rest);
}

}  // namespace

bool uses_optimizer(const Settings& settings, std::initializer_list<OptimizerKind> kinds) {
  const auto is_one = [&](const Settings& of) {
    return std::ranges::count(kinds, of.optimizer) > 0;
  };
  return is_one(settings) || std::ranges::any_of(settings.param_groups, [&](const auto& text) {
           Settings group = settings;
           read_group(text, group);
           return is_one(group);
         });
}

optim::Optimizer optimizer_of(const Settings& settings) {
  const optim::Single rest = single_optimizer(settings);
  if (settings.param_groups.empty()) {
    return std::visit([](const auto& one) { return optim::Optimizer(one); }, rest);
  }
  optim::Groups all{.groups = {}, .rest = rest};
  for (const std::string& text : settings.param_groups) {
    Settings group = settings;
    const std::string pattern = read_group(text, group);
    all.groups.push_back({pattern, single_optimizer(group)});
  }
  return all;
}

}  // namespace lockstep::app
