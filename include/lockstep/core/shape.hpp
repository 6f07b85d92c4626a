#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include <lockstep/core/api.hpp>

namespace lockstep {

/// The dimensions of a tensor, outermost first. It never allocates.
class LOCKSTEP_API Shape {
 public:
  static constexpr int max_rank = 8;

  /// A scalar's shape.
  Shape() = default;
  /// Throws InputError for a negative size, too many dimensions, or more than 2^56 elements.
  explicit Shape(std::span<const std::int64_t> dims);
  Shape(std::initializer_list<std::int64_t> dims) : Shape(std::span(dims.begin(), dims.size())) {}

  int rank() const { return rank_; }
  /// One dimension. A negative axis counts from the end.
  std::int64_t operator[](int axis) const { return dims_[index_of(axis)]; }
  /// The product of the dimensions.
  std::int64_t elements() const;

  /// This shape with one dimension replaced.
  Shape with(int axis, std::int64_t size) const;
  /// This shape with a new outermost dimension.
  Shape prepend(std::int64_t size) const;
  /// This shape with a new innermost dimension.
  Shape append(std::int64_t size) const;
  /// The dimensions from `first` up to, but without, `last`.
  Shape slice(int first, int last) const;

  const std::int64_t* begin() const { return dims_.data(); }
  const std::int64_t* end() const { return dims_.data() + rank_; }
  bool operator==(const Shape&) const = default;

 private:
  std::size_t index_of(int axis) const;

  std::array<std::int64_t, max_rank> dims_{};
  int rank_ = 0;
};

/// The shape without its axes of size 1, which change nothing in memory.
LOCKSTEP_API Shape squeezed(const Shape& shape);

/// Such as "[64, 1, 28, 28]".
LOCKSTEP_API std::string to_string(const Shape& shape);

}  // namespace lockstep
