// The primitives that move, pick or add up elements, as plain loops.
#pragma once

#include <vector>

#include <lockstep/core/range.hpp>

#include "device/reference.hpp"

namespace lockstep::test::reference {

// These copy bits, of any type.

/// `x` has the rank of `shape`, and repeats along its axes of size 1.
Tensor broadcast(const Tensor& x, const Shape& shape);
Tensor permute(const Tensor& x, const std::vector<int>& axes);
/// The axis counts from the end.
Tensor slice(const Tensor& x, int axis, Range part);
Tensor gather(const Tensor& x, const Tensor& indices);

// x is [outer, n, inner].

Expected scatter_add(const Tensor& x, const Tensor& indices, Index rows);
/// A sum of i32 wraps around.
Expected sum_axis(const Tensor& x, double scale);
Expected cumulative_sum(const Tensor& x, bool reverse);

struct Maxima {
  Expected values;
  Expected indices;
};

Maxima max_axis(const Tensor& x);

}  // namespace lockstep::test::reference
