#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include <lockstep/core/api.hpp>

namespace lockstep::optim {

/// How the learning rate falls after the warm-up.
enum class Decay : std::uint8_t { constant, step, cosine };

/// The learning rate as a function of the step.
struct LOCKSTEP_API Schedule {
  Decay decay = Decay::constant;
  /// The rate rises in a line over these steps, and reaches its peak in the last of them.
  std::int64_t warmup_steps = 0;
  /// Where `cosine` ends, and below which `step` does not go.
  double min_lr = 0;
  /// For `step`: the rate is multiplied by `factor` once this many steps are done.
  std::vector<std::int64_t> milestones;
  double factor = 0.1;
  /// A schedule of your own, as PyTorch's LambdaLR: it multiplies the rate that the fields above
  /// give. It must be the same function on all ranks and in a resumed job.
  std::function<double(std::int64_t step, std::int64_t steps)> multiplier;

  /// The rate of `step`, counted from 0, in a run of `steps`.
  double rate(double peak, std::int64_t step, std::int64_t steps) const;
};

}  // namespace lockstep::optim
