// The operations on shapes and layouts that the passes themselves record. Each has a backward rule,
// and takes arguments that are known to fit.
#pragma once

#include <string>
#include <vector>

#include "graph/builtin.hpp"

namespace lockstep {

/// The shape with axes of 1 put before it.
Shape with_rank(Shape shape, int rank);

/// The same elements, in PyTorch's order, under another shape.
Value view_as(Value x, const Shape& shape);

/// Axis `i` of the result is axis `axes[i]` of `x`.
Value permuted(Value x, const std::vector<int>& axes);

/// The same tensor in the given layout.
Value in_layout(Value value, Layout layout);

/// An image [channels, ...] as a plain [..., channels], and the reverse. They copy nothing, so an
/// operation along an axis can work on an image as it lies.
Value channels_last(Value image);
Value channels_first(Value x);

/// Sums over the axes in which `shape`, with axes of 1 put before it, has a size of 1. It also sums
/// over the batch unless `per_example`. The result is multiplied by `scale`.
Value sum_to(Value x, const Shape& shape, bool per_example, const std::string& name,
             float scale = 1);

}  // namespace lockstep
