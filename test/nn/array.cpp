#include "nn/array.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/fail.hpp"

namespace lockstep::test {

void for_each_position(const Shape& shape, const std::function<void(const Position&)>& visit) {
  Position position(shape.rank());
  for (std::int64_t left = shape.elements(); left > 0; --left) {
    visit(position);
    for (int axis = shape.rank() - 1; axis >= 0 && ++position[axis] == shape[axis]; --axis) {
      position[axis] = 0;
    }
  }
}

Array::Array(const Shape& sizes, std::vector<double> elements)
    : shape(sizes), values(std::move(elements)) {
  if (std::ssize(values) != shape.elements()) {
    fail("an array of {} cannot hold {} numbers", to_string(shape), values.size());
  }
}

Array::Array(const Tensor& tensor) : shape(tensor.shape()) {
  const Tensor doubles = tensor.to(DType::f64);
  values.assign(doubles.values<double>().begin(), doubles.values<double>().end());
}

Array Array::zeros(const Shape& shape) {
  return {shape, std::vector<double>(shape.elements())};
}

Array Array::generate(const Shape& shape, const std::function<double(const Position&)>& element) {
  Array result = zeros(shape);
  double* next = result.values.data();
  for_each_position(shape, [&](const Position& position) { *next++ = element(position); });
  return result;
}

Array Array::operator[](std::int64_t index) const {
  if (index < 0 || index >= shape[0]) fail("{} has no slice {}", to_string(shape), index);
  const Shape rest = shape.slice(1, shape.rank());
  const auto first = values.begin() + index * rest.elements();
  return {rest, std::vector(first, first + rest.elements())};
}

Tensor Array::to_tensor(DType dtype) const {
  return Tensor(shape, values).to(dtype);
}

std::size_t Array::offset_of(const Position& position) const {
  if (std::ssize(position) < shape.rank()) {
    fail("{} needs more than {} indices", to_string(shape), position.size());
  }
  const std::int64_t* index = position.data() + position.size() - shape.rank();
  std::int64_t offset = 0;
  for (const std::int64_t size : shape) {
    const std::int64_t along = *index++;
    if (size == 1) continue;
    if (along < 0 || along >= size) fail("an index of {} is outside {}", along, to_string(shape));
    offset = offset * size + along;
  }
  return offset;
}

Array each(const Array& x, const std::function<double(double)>& function) {
  Array result = x;
  for (double& value : result.values) value = function(value);
  return result;
}

Array each(const Array& a, const Array& b, const std::function<double(double, double)>& function) {
  const auto size = [](const Array& x, int axis) {
    return -axis <= x.shape.rank() ? x.shape[axis] : 1;
  };
  Shape shape;
  for (int axis = -std::max(a.shape.rank(), b.shape.rank()); axis < 0; ++axis) {
    shape = shape.append(size(a, axis) == 1 ? size(b, axis) : size(a, axis));
  }
  return Array::generate(shape, [&](const Position& at) { return function(a.at(at), b.at(at)); });
}

Array operator+(const Array& a, const Array& b) {
  return each(a, b, std::plus());
}

Array operator-(const Array& a, const Array& b) {
  return each(a, b, std::minus());
}

Array operator*(const Array& a, const Array& b) {
  return each(a, b, std::multiplies());
}

Array operator/(const Array& a, const Array& b) {
  return each(a, b, std::divides());
}

Array reduce_over(const Array& x, const std::vector<int>& axes,
                  const std::function<double(const std::vector<double>&)>& reduce) {
  Shape kept = x.shape;
  for (const int axis : axes) kept = kept.with(axis, 1);
  Array result = Array::zeros(kept);
  std::vector<std::vector<double>> groups(result.values.size());
  for_each_position(x.shape, [&](const Position& at) {
    groups[&result.at(at) - result.values.data()].push_back(x.at(at));
  });
  std::ranges::transform(groups, result.values.begin(), reduce);
  return result;
}

Array sum_over(const Array& x, const std::vector<int>& axes) {
  return reduce_over(x, axes, [](const std::vector<double>& group) {
    return std::accumulate(group.begin(), group.end(), 0.0);
  });
}

Array mean_over(const Array& x, const std::vector<int>& axes) {
  const Array sums = sum_over(x, axes);
  return sums * static_cast<double>(sums.values.size()) / static_cast<double>(x.values.size());
}

double sum_of(const Array& x) {
  return std::accumulate(x.values.begin(), x.values.end(), 0.0);
}

Array stacked(const std::vector<Array>& parts) {
  std::vector<double> values;
  for (const Array& part : parts)
    values.insert(values.end(), part.values.begin(), part.values.end());
  return {parts.at(0).shape.prepend(std::ssize(parts)), std::move(values)};
}

}  // namespace lockstep::test
