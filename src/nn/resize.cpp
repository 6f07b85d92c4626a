// Resizing, one axis at a time. Positions are computed in f32, as PyTorch computes them, since
// their rounding decides which element is the nearest.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "graph/rearrange.hpp"
#include "nn/rules.hpp"
#include "nn/windows.hpp"

namespace lockstep::nn {
namespace {

/// How one axis is resized.
struct Resizing {
  std::int64_t size = 1;
  /// The distance between two elements of the result, in elements of the input.
  float step = 1;
};

std::vector<Resizing> resizing_by_axis(Value x, const InterpolateOptions& options) {
  std::vector<Resizing> all;
  if (options.scale_factor.list.empty()) {
    for (int axis = 1;
         const std::int64_t size : sizes_by_axis("interpolate", "size", options.size, x)) {
      all.push_back({size, static_cast<float>(x.shape()[axis++]) / static_cast<float>(size)});
    }
    return all;
  }
  for (int axis = 1; const double factor :
                     for_each_axis("interpolate", "scale factor", options.scale_factor.list, x)) {
    const double size = std::floor(static_cast<double>(x.shape()[axis]) * factor);
    if (!(size >= 1 && size <= INT32_MAX)) {
      reject("interpolate: a scale factor of {} gives axis {} of {} a size of {}{}", factor, axis,
             to_string(x.shape()), size, origins_of({x}));
    }
    all.push_back({static_cast<std::int64_t>(size), static_cast<float>(1 / factor)});
    ++axis;
  }
  return all;
}

/// Where each element of the result lies among the `length` of the input.
std::vector<float> positions_of(const Resizing& to, std::int64_t length,
                                const InterpolateOptions& options) {
  const auto last = static_cast<float>(length - 1);
  const float aligned_step = to.size > 1 ? last / static_cast<float>(to.size - 1) : 0;
  std::vector<float> positions;
  for (std::int64_t index = 0; index < to.size; ++index) {
    const auto at = static_cast<float>(index);
    const float centre = (at + 0.5F) * to.step;
    positions.push_back(options.align_corners                    ? at * aligned_step
                        : options.mode == Interpolation::nearest ? at * to.step
                        : options.mode == Interpolation::nearest_exact
                            ? centre
                            : std::max(centre - 0.5F, 0.F));
  }
  return positions;
}

Value resize_axis(Value x, int axis, const Resizing& to, const InterpolateOptions& options) {
  const std::int64_t length = x.shape()[axis];
  const bool is_linear = options.mode == Interpolation::linear;
  if (to.size == length && (is_linear || to.step == 1)) return x;

  const std::vector<float> positions = positions_of(to, length, options);
  // The element at or before each position, or one so many places further on.
  const auto neighbours = [&](std::int64_t further) {
    std::vector<std::int64_t> indices;
    for (const float position : positions) {
      indices.push_back(std::min(static_cast<std::int64_t>(position) + further, length - 1));
    }
    return look_up("interpolate", x, axis, constant(x.graph(), Tensor({to.size}, indices)));
  };
  const Value lower = neighbours(0);
  if (!is_linear) return lower;

  const Value upper = neighbours(1);
  std::vector<float> shares = positions;
  for (float& share : shares) share -= std::floor(share);
  const Shape on_the_axis = with_rank({}, x.shape().rank()).with(axis, to.size);
  const Value share = constant(x.graph(), Tensor(on_the_axis, shares));
  return lower * (1 - share) + upper * share;
}

}  // namespace

Value interpolate(Value x, const InterpolateOptions& options) {
  if (options.size.list.empty() == options.scale_factor.list.empty()) {
    reject("interpolate: give either a size or a scale factor");
  }
  if (options.align_corners && options.mode != Interpolation::linear) {
    reject("interpolate: only linear interpolation can align the corners");
  }
  const std::vector<Resizing> all = resizing_by_axis(x, options);
  // The last axis is copied in the shortest runs, so it goes first, while an upsampled x is small.
  for (int axis = static_cast<int>(all.size()); axis > 0; --axis) {
    x = resize_axis(x, axis, all[axis - 1], options);
  }
  return x;
}

}  // namespace lockstep::nn
