// Arrays of doubles, in which tests write down what an operation should give.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include <lockstep/core/tensor.hpp>

namespace lockstep::test {

/// A position in an array, with an entry for each axis.
using Position = std::vector<std::int64_t>;

/// Calls `visit` with every position in the shape, in row-major order.
void for_each_position(const Shape& shape, const std::function<void(const Position&)>& visit);

struct Array {
  /// A scalar. It converts, so that `x * 2` works.
  Array(double number = 0) : values{number} {}  // NOLINT(*-explicit-*)
  Array(const Shape& sizes, std::vector<double> elements);
  explicit Array(const Tensor& tensor);

  static Array zeros(const Shape& shape);
  static Array generate(const Shape& shape, const std::function<double(const Position&)>& element);

  /// Positions broadcast: surplus leading entries are ignored, as are those for axes of size 1.
  /// Any other that is out of range throws.
  double at(const Position& position) const { return values[offset_of(position)]; }
  double& at(const Position& position) { return values[offset_of(position)]; }
  /// A slice along the first axis.
  Array operator[](std::int64_t index) const;
  Array reshaped(const Shape& other) const { return {other, values}; }
  Tensor to_tensor(DType dtype) const;

  Shape shape;
  /// In row-major order.
  std::vector<double> values;

 private:
  std::size_t offset_of(const Position& position) const;
};

/// Element by element, with broadcasting.
Array each(const Array& x, const std::function<double(double)>& function);
Array each(const Array& a, const Array& b, const std::function<double(double, double)>& function);
Array operator+(const Array& a, const Array& b);
Array operator-(const Array& a, const Array& b);
Array operator*(const Array& a, const Array& b);
Array operator/(const Array& a, const Array& b);

/// Calls `reduce` with each group of elements that differ only in these axes, which keep a size of
/// 1 in the result. A negative axis counts from the end.
Array reduce_over(const Array& x, const std::vector<int>& axes,
                  const std::function<double(const std::vector<double>&)>& reduce);
Array sum_over(const Array& x, const std::vector<int>& axes);
Array mean_over(const Array& x, const std::vector<int>& axes);
double sum_of(const Array& x);

/// Joins arrays of one shape along a new first axis.
Array stacked(const std::vector<Array>& parts);

}  // namespace lockstep::test
