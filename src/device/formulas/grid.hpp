#pragma once

#include <cmath>

#include <lockstep/core/host_device.hpp>

namespace lockstep::formulas {

/// The multiple of `step` that is nearest to `x`, or a NaN if `x` is beyond `limit`.
LOCKSTEP_HOST_DEVICE inline double on_grid(double x, double step, double limit) {
  // The doubles near this one are a step apart, so adding it rounds.
  const double shift = 0x1.8p52 * step;
  return (x + (std::fabs(x) <= limit ? shift : NAN)) - shift;
}

}  // namespace lockstep::formulas
