#include <algorithm>
#include <cmath>
#include <numbers>

#include <lockstep/optim/schedule.hpp>

#include "core/fail.hpp"

namespace lockstep::optim {

double Schedule::rate(double peak, std::int64_t step, std::int64_t steps) const {
  const double own = multiplier ? multiplier(step, steps) : 1;
  if (!(own >= 0 && std::isfinite(own))) {
    reject("`Schedule::multiplier` gives {} for step {}, and must give a number of at least 0", own,
           step);
  }
  const auto ratio = [](std::int64_t part, std::int64_t whole) {
    return part >= whole ? 1.0 : static_cast<double>(part) / static_cast<double>(whole);
  };
  if (step < warmup_steps) return own * peak * ratio(step + 1, warmup_steps);
  if (decay == Decay::cosine) {
    const double angle = std::numbers::pi * ratio(step - warmup_steps, steps - warmup_steps);
    return own * (min_lr + (peak - min_lr) * (1 + std::cos(angle)) / 2);
  }
  if (decay == Decay::step) {
    const auto passed = std::ranges::count_if(milestones, [&](auto done) { return step >= done; });
    return own * std::max(min_lr, peak * std::pow(factor, passed));
  }
  return own * peak;
}

}  // namespace lockstep::optim
