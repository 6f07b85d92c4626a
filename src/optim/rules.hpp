// The one seam between the optimizer that a user chooses and the update: every choice becomes
// rules, each with the parameters that it updates.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <lockstep/optim/optimizer.hpp>

#include "graph/program.hpp"

namespace lockstep::optim {

/// A rule is recorded over the primitives (`Custom`), unless it has fused kernels.
using Rule = std::variant<Sgd, AdamW, Adam, Lars, Lamb, Custom>;

struct Assignment {
  Rule rule;
  /// Its rate, over the one that the schedule sets.
  double rate_factor = 1;
  /// Indices into Program::gradients, in order. There may be none.
  std::vector<std::size_t> parameters;
  /// Whether updating a weight takes longer than sending it to another rank.
  bool is_costly = false;

  bool is_recorded() const { return std::holds_alternative<Custom>(rule); }
};

/// Gives each trained parameter to one rule. Throws InputError for settings out of range, and for a
/// group that gets no parameter.
std::vector<Assignment> assign(const Optimizer& optimizer, const Program& training);

/// Such as "muon updates 16 tensors, adamw updates 20 tensors".
std::string describe(const std::vector<Assignment>& assignments);

/// What settings and messages call an optimizer, such as "adamw".
std::string name_of(const Single& optimizer);

/// The optimizer as groups, of which there may be none besides the rest.
Groups as_groups(const Optimizer& optimizer);

/// Throws InputError unless the value is finite as a float and not negative.
void require_at_least_0(std::string_view name, double value);
/// Throws InputError unless the value is in [0, 1).
void require_fraction(std::string_view name, double value);

}  // namespace lockstep::optim
