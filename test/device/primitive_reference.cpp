#include "device/primitive_reference.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>

namespace lockstep::test::reference {
namespace {

/// An element's place along each axis.
using Coordinates = std::array<Index, Shape::max_rank>;

/// A tensor whose every element is the one of `x` at `source(Coordinates)`. Where `x` has none, all
/// bits are set.
template <class Source>
Tensor pick(const Tensor& x, const Shape& shape, Source source) {
  const auto size = static_cast<Index>(size_of(x.dtype()));
  Tensor y(x.dtype(), shape);
  std::ranges::fill(y.bytes(), std::byte{0xFF});
  const Index elements = shape.elements();
  for (Index element = 0; element < elements; ++element) {
    Coordinates to{};
    for (Index axis = shape.rank() - 1, rest = element; axis >= 0; rest /= shape.begin()[axis--])
      to[axis] = rest % shape.begin()[axis];
    const Coordinates from = source(to);
    Index offset = 0;
    bool exists = true;
    for (int axis = 0; const Index length : x.shape()) {
      exists &= from[axis] >= 0 && from[axis] < length;
      offset = offset * length + from[axis++];
    }
    if (exists) std::copy_n(&x.bytes()[offset * size], size, &y.bytes()[element * size]);
  }
  return y;
}

/// Calls `visit(line, row, element)` for x [outer, n, inner], whose lines run along n.
template <class Visit>
void for_lines(const Shape& shape, Visit visit) {
  const Index n = shape[1];
  const Index inner = shape[2];
  for (Index line = 0; line < shape[0] * inner; ++line) {
    for (Index row = 0; row < n; ++row)
      visit(line, row, (line / inner * n + row) * inner + line % inner);
  }
}

Expected wrapped_if_integers(DType dtype, Expected sums) {
  if (dtype != DType::i32) return sums;
  for (Sum& sum : sums)
    sum = {static_cast<double>(static_cast<std::int32_t>(std::llround(sum.value)))};
  return sums;
}

}  // namespace

Tensor broadcast(const Tensor& x, const Shape& shape) {
  return pick(x, shape, [&](Coordinates at) {
    for (int axis = 0; const Index length : x.shape()) at[axis++] %= length;
    return at;
  });
}

Tensor permute(const Tensor& x, const std::vector<int>& axes) {
  Shape shape;
  for (const int axis : axes) shape = shape.append(x.shape()[axis]);
  return pick(x, shape, [&](const Coordinates& to) {
    Coordinates from{};
    for (std::size_t axis = 0; axis < axes.size(); ++axis) from[axes[axis]] = to[axis];
    return from;
  });
}

Tensor slice(const Tensor& x, int axis, Range part) {
  return pick(x, x.shape().with(axis, part.size()), [&](Coordinates at) {
    at[x.shape().rank() + axis] += part.begin;
    return at;
  });
}

Tensor gather(const Tensor& x, const Tensor& indices) {
  const Shape shape = x.shape().with(1, indices.shape()[1]);
  const Tensor repeated = broadcast(indices, shape);
  const std::int32_t* index = repeated.values<std::int32_t>().data();
  return pick(x, shape, [&](Coordinates at) {
    at[1] = *index++;
    return at;
  });
}

Expected scatter_add(const Tensor& x, const Tensor& indices, Index rows) {
  const auto xs = doubles(x);
  const Tensor repeated = broadcast(indices, x.shape());
  const auto targets = repeated.values<std::int32_t>();
  const Index inner = x.shape()[2];
  Expected y(x.shape().with(1, rows).elements());
  for_lines(x.shape(), [&](Index line, Index /*row*/, Index element) {
    const bool exists = targets[element] >= 0 && targets[element] < rows;
    const Index row = exists ? targets[element] : 0;
    y[(line / inner * rows + row) * inner + line % inner] += exists ? xs[element] : not_a_number;
  });
  return y;
}

Expected sum_axis(const Tensor& x, double scale) {
  const auto xs = doubles(x);
  Expected y(x.shape().with(1, 1).elements());
  for_lines(x.shape(),
            [&](Index line, Index /*row*/, Index element) { y[line] += scale * xs[element]; });
  return wrapped_if_integers(x.dtype(), y);
}

Expected cumulative_sum(const Tensor& x, bool reverse) {
  const auto xs = doubles(x);
  const Index n = x.shape()[1];
  const Index inner = x.shape()[2];
  Expected y(xs.size());
  Sum sum;
  for_lines(x.shape(), [&](Index /*line*/, Index row, Index element) {
    const Index at = reverse ? element + (n - 1 - 2 * row) * inner : element;
    if (row == 0) sum = {};
    y[at] = sum += xs[at];
  });
  return wrapped_if_integers(x.dtype(), y);
}

Maxima max_axis(const Tensor& x) {
  const auto xs = doubles(x);
  const Expected lines(x.shape().with(1, 1).elements());
  Maxima maxima{lines, lines};
  for_lines(x.shape(), [&](Index line, Index row, Index element) {
    double& largest = maxima.values[line].value;
    const bool is_first_nan = std::isnan(xs[element]) && !std::isnan(largest);
    if (row == 0 || is_first_nan || xs[element] > largest) {
      largest = xs[element];
      maxima.indices[line].value = static_cast<double>(row);
    }
  });
  return maxima;
}

}  // namespace lockstep::test::reference
