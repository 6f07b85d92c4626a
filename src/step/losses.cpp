#include "step/losses.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "step/step_totals.hpp"

namespace lockstep {

std::span<const std::string> NamedLosses::names() const {
  if (!names_) return {};
  return *names_;
}

double NamedLosses::at(std::string_view name) const {
  const std::span<const std::string> all = names();
  const auto found = std::ranges::find(all, name);
  if (found == all.end()) {
    reject("no loss is called \"{}\". The model names {}.", name,
           all.empty() ? "none" : format_list(all, most));
  }
  return means_.at(found - all.begin());
}

Losses::Losses(const Program& training) : program_(training) {
  if (training.losses.size() > NamedLosses::most) {
    reject(
        "the model has {} losses, and may have {}.\nJoin those of one kind with nn::concatenate.",
        training.losses.size(), NamedLosses::most);
  }
  std::vector<std::string> names;
  for (std::size_t index = 0; index < training.losses.size(); ++index) {
    const std::string& name = training.tallies[index].name;
    if (name != total_loss) names.push_back(name);
  }
  if (!names.empty()) named_.names_ = std::make_shared<std::vector<std::string>>(std::move(names));
}

void Losses::report(const LossTallies& totals, StepResult& result) const {
  result.loss = weighted_loss(program_, totals);
  result.losses = named_;
  std::ranges::transform(totals, result.losses.means_.begin(), mean_of);
}

NamedLosses Losses::restore(std::vector<std::string> names, std::span<const double> means) {
  NamedLosses losses;
  for (std::size_t index = 0; index < means.size(); ++index) losses.means_.at(index) = means[index];
  losses.names_ = std::make_shared<std::vector<std::string>>(std::move(names));
  return losses;
}

double weighted_loss(const Program& program, std::span<const Tally> totals) {
  double sum = 0;
  bool counted = false;
  for (std::size_t index = 0; index < program.losses.size(); ++index) {
    if (!(totals[index].count > 0)) continue;
    sum += program.losses[index].weight * mean_of(totals[index]);
    counted = true;
  }
  return counted ? sum : std::numeric_limits<double>::quiet_NaN();
}

}  // namespace lockstep
