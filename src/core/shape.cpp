#include <algorithm>
#include <functional>
#include <numeric>

#include <fmt/ranges.h>

#include <lockstep/core/shape.hpp>

#include "core/fail.hpp"

namespace lockstep {

Shape::Shape(std::span<const std::int64_t> dims) : rank_(static_cast<int>(dims.size())) {
  if (dims.size() > max_rank) {
    reject("a tensor has {} dimensions, and the limit is {}", dims.size(), max_rank);
  }
  // The limit leaves room to multiply by an element's size without overflow.
  std::int64_t room = std::int64_t{1} << 56;
  for (const std::int64_t size : dims) {
    if (size < 0 || size > room) reject("[{}] is not a possible shape", fmt::join(dims, ", "));
    room /= std::max<std::int64_t>(size, 1);
  }
  std::copy(dims.begin(), dims.end(), dims_.begin());
}

std::int64_t Shape::elements() const {
  return std::accumulate(begin(), end(), std::int64_t{1}, std::multiplies());
}

Shape Shape::with(int axis, std::int64_t size) const {
  auto dims = dims_;
  dims[index_of(axis)] = size;
  return Shape(std::span(dims).first(rank_));
}

Shape Shape::prepend(std::int64_t size) const {
  std::array<std::int64_t, max_rank + 1> dims{size};
  std::copy(dims_.begin(), dims_.end(), dims.begin() + 1);
  return Shape(std::span(dims).first(rank_ + 1));
}

Shape Shape::append(std::int64_t size) const {
  std::array<std::int64_t, max_rank + 1> dims{};
  std::copy(dims_.begin(), dims_.end(), dims.begin());
  dims.at(rank_) = size;
  return Shape(std::span(dims).first(rank_ + 1));
}

Shape Shape::slice(int first, int last) const {
  if (first < 0 || first > last || last > rank_) {
    reject("the shape {} has no axes {} to {}", to_string(*this), first, last - 1);
  }
  return Shape(std::span(begin() + first, begin() + last));
}

std::size_t Shape::index_of(int axis) const {
  if (axis < -rank_ || axis >= rank_) reject("the shape {} has no axis {}", to_string(*this), axis);
  return axis < 0 ? axis + rank_ : axis;
}

std::string to_string(const Shape& shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

}  // namespace lockstep
