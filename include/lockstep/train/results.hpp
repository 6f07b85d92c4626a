// What training reports. All of it is reduced over the ranks, and the same on each.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/api.hpp>

namespace lockstep {

/// The mean of each loss that the model names, without its weight. A copy allocates nothing.
class LOCKSTEP_API NamedLosses {
 public:
  /// How many losses a model may have.
  static constexpr std::size_t most = 16;

  /// In the model's order.
  std::span<const std::string> names() const;
  /// NaN if the loss counted no target. Throws for a name that no loss has.
  double at(std::string_view name) const;

 private:
  friend class Losses;

  std::shared_ptr<const std::vector<std::string>> names_;
  std::array<double, most> means_{};
};

struct StepResult {
  /// The mean over the counted targets, or the weighted sum of several losses' means. NaN if no
  /// target counted.
  double loss = 0;
  NamedLosses losses;
  /// The norm of the mean gradient, before clipping.
  double gradient_norm = 0;
  std::int64_t examples = 0;
  /// What the loss is a mean over, such as tokens, or the sum of their weights. With several
  /// losses, the examples.
  double targets = 0;
  /// The gradient was not finite, no target counted or a rank vetoed, so the step changed nothing.
  bool skipped = false;
  bool vetoed = false;
  /// The union of all ranks' `StepOptions::flags`.
  std::uint16_t flags = 0;
  /// If the gradient was not finite: the ranks where that began. None if only the sum overflowed.
  std::vector<int> non_finite_ranks;
};

/// Where a mean step's time goes, in milliseconds and averaged over the ranks. The parts add up to
/// the step.
struct StepSplit {
  /// Waiting for the batch.
  double input = 0;
  /// Forward, backward and the optimizer.
  double compute = 0;
  /// Communication that no computation overlaps.
  double communication = 0;
  /// Waiting for slower ranks.
  double waiting = 0;
};

struct Evaluation {
  std::int64_t examples = 0;
  /// "loss", each named loss, and each metric that the model declares, such as "accuracy".
  std::map<std::string, double, std::less<>> metrics;
};

}  // namespace lockstep
