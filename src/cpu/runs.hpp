// Walks through a broadcast or permuted input in runs along its innermost axis.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include <lockstep/core/range.hpp>

#include "device/strides.hpp"

namespace lockstep::cpu {

/// Calls `body(index, offset, count)` for the runs that cover the output's `elements`. A run begins
/// at the output's element `index` and the input's element `offset`.
template <class Body>
[[gnu::always_inline]] inline void for_runs(const Strides& strides, Range elements, Body body) {
  const int last = strides.rank - 1;
  const auto [width, stride] = strides.axes[last];
  std::array<std::int64_t, Shape::max_rank> place{};
  std::int64_t offset = 0;
  std::int64_t rest = elements.begin;
  for (int axis = last; axis >= 0 && rest > 0; --axis) {
    place[axis] = rest % strides.axes[axis].size;
    rest /= strides.axes[axis].size;
    if (axis < last) offset += place[axis] * strides.axes[axis].stride;
  }
  for (std::int64_t index = elements.begin, column = place[last]; index < elements.end;) {
    const std::int64_t count = std::min(width - column, elements.end - index);
    body(index, offset + column * stride, count);
    index += count;
    column = 0;
    for (int axis = last - 1; axis >= 0; --axis) {
      offset += strides.axes[axis].stride;
      if (++place[axis] < strides.axes[axis].size) break;
      offset -= place[axis] * strides.axes[axis].stride;
      place[axis] = 0;
    }
  }
}

}  // namespace lockstep::cpu
