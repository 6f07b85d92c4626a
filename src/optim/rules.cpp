#include "optim/rules.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <set>
#include <type_traits>
#include <utility>

#include <fmt/ranges.h>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "optim/muon.hpp"

namespace lockstep::optim {
namespace {

/// Each optimizer has some of these settings.
void check_settings(const auto& settings) {
  require_at_least_0("the learning rate", settings.lr);
  require_at_least_0("the weight decay", settings.weight_decay);
  if constexpr (requires { settings.momentum; })
    require_fraction("the momentum", settings.momentum);
  if constexpr (requires { settings.trust; }) {
    require_at_least_0("the trust coefficient", settings.trust);
  }
  if constexpr (requires { settings.beta1; }) {
    require_fraction("beta1", settings.beta1);
    require_fraction("beta2", settings.beta2);
    require_at_least_0("epsilon", settings.epsilon);
  }
  if constexpr (requires { settings.nesterov; }) {
    if (settings.nesterov && settings.momentum == 0) {
      reject("`Sgd::nesterov` needs a `Sgd::momentum` above 0");
    }
  }
  if constexpr (requires { settings.rule; }) {
    if (settings.name.empty() || !settings.rule) {
      reject("an optimizer of your own needs a `Custom::name` and a `Custom::rule`");
    }
  }
}

/// Turns one group's optimizer into rules.
struct Assigner {
  void operator()(const Rule& rule) const {
    assignments.push_back({rule, rate_factor, parameters});
  }

  void operator()(const Muon& muon) const {
    Assignment matrices{.rule = muon_rule(muon), .rate_factor = rate_factor, .is_costly = true};
    Assignment others{AdamW{muon.lr, muon.beta1, muon.beta2, muon.epsilon, muon.weight_decay},
                      rate_factor};
    const std::set<std::string> hidden = hidden_matrices(training);
    for (const std::size_t index : parameters) {
      (hidden.contains(training.gradients[index].name) ? matrices : others)
          .parameters.push_back(index);
    }
    assignments.push_back(std::move(matrices));
    assignments.push_back(std::move(others));
  }

  const Program& training;
  const std::vector<std::size_t>& parameters;
  double rate_factor;
  std::vector<Assignment>& assignments;
};

/// The first group that covers the parameter, or else their count.
std::size_t group_of(const std::vector<Group>& groups, const std::string& name) {
  const auto matches = [&](const Group& group) { return covers(group.pattern, name); };
  return std::ranges::find_if(groups, matches) - groups.begin();
}

/// Frozen parameters count, so that the phases of a fine-tuning can share their groups.
void require_no_empty_group(const std::vector<Group>& groups, const Program& training) {
  std::vector<std::string> names;
  std::set<std::size_t> used;
  for (const Variable& variable : training.variables) {
    if (variable.kind != Variable::Kind::parameter) continue;
    names.push_back(variable.name);
    used.insert(group_of(groups, variable.name));
  }
  for (std::size_t index = 0; index < groups.size(); ++index) {
    if (used.contains(index)) continue;
    require_matches({groups[index].pattern}, names, "for an optimizer's group");
    reject("earlier groups take all the parameters that \"{}\" matches.\nPut its group first.",
           groups[index].pattern);
  }
}

double rate_of(const Single& optimizer) {
  return std::visit([](const auto& settings) { return settings.lr; }, optimizer);
}

Single as_single(const Rule& rule) {
  return std::visit([](const auto& settings) { return Single(settings); }, rule);
}

}  // namespace

std::vector<Assignment> assign(const Optimizer& optimizer, const Program& training) {
  const Groups all = as_groups(optimizer);
  require_no_empty_group(all.groups, training);
  std::vector<std::vector<std::size_t>> members(all.groups.size() + 1);
  for (std::size_t index = 0; index < training.gradients.size(); ++index) {
    members[group_of(all.groups, training.gradients[index].name)].push_back(index);
  }

  std::vector<Assignment> assignments;
  const double peak = rate_of(all.rest);
  for (std::size_t index = 0; index < members.size(); ++index) {
    const Single& chosen = index < all.groups.size() ? all.groups[index].optimizer : all.rest;
    std::visit([](const auto& settings) { check_settings(settings); }, chosen);
    const double rate = rate_of(chosen);
    if (peak == 0 && rate > 0) {
      reject(
          "the groups' rates follow that of `Groups::rest`, which is 0.\nTo train only some "
          "parameters, use `TrainerOptions::train_only`.");
    }
    std::visit(Assigner{training, members[index], rate == peak ? 1 : rate / peak, assignments},
               chosen);
  }
  return assignments;
}

std::string describe(const std::vector<Assignment>& assignments) {
  std::vector<std::string> parts;
  parts.reserve(assignments.size());
  for (const Assignment& assignment : assignments) {
    const Single rule = as_single(assignment.rule);
    parts.push_back(fmt::format("{} updates {}", name_of(rule),
                                plural(std::ssize(assignment.parameters), "tensor")));
    if (assignment.rate_factor != 1) parts.back() += fmt::format(" at lr {}", rate_of(rule));
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string name_of(const Single& optimizer) {
  if (const auto* custom = std::get_if<Custom>(&optimizer)) return custom->name;
  return std::array{"sgd", "adamw", "lars", "lamb", "adam", "muon"}.at(optimizer.index());
}

Groups as_groups(const Optimizer& optimizer) {
  return std::visit(
      []<class Chosen>(const Chosen& chosen) {
        if constexpr (std::is_same_v<Chosen, Groups>) {
          return chosen;
        } else {
          return Groups{.rest = chosen};
        }
      },
      optimizer);
}

double learning_rate(const Optimizer& optimizer) {
  return rate_of(as_groups(optimizer).rest);
}

void require_at_least_0(std::string_view name, double value) {
  if (!(value >= 0 && value <= std::numeric_limits<float>::max())) {
    reject("{} must be a finite number of at least 0, not {}", name, value);
  }
}

void require_fraction(std::string_view name, double value) {
  if (!(value >= 0 && value < 1)) reject("{} must be at least 0 and below 1, not {}", name, value);
}

}  // namespace lockstep::optim
