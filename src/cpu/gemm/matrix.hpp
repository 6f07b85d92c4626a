// Views of matrices. Element (i, j) lies at data + rows[i] + columns[j]. With listed offsets, the
// patches of an image are a matrix too, and nobody has to copy them into one.
#pragma once

#include <concepts>
#include <cstdint>

#include <lockstep/core/range.hpp>

#include "cpu/reals.hpp"

namespace lockstep::cpu {

inline constexpr std::int64_t floats_per_line = 16;

/// A stride of at least `floats` that is an odd number of cache lines. Rows that far apart fall
/// into different sets of a cache.
constexpr std::int64_t staggered(std::int64_t floats) {
  return (ceil_div(floats, floats_per_line) | 1) * floats_per_line;
}

/// The offsets of a matrix's rows or of its columns: multiples of a stride, or else a list.
struct Axis {
  std::int64_t stride = 0;
  const std::int64_t* list = nullptr;

  std::int64_t operator[](std::int64_t index) const {
    return list != nullptr ? list[index] : index * stride;
  }
  bool contiguous() const { return list == nullptr && stride == 1; }
};

template <class Pointer>
struct View {
  Pointer data = nullptr;
  Axis rows;
  Axis columns{1};

  auto& operator()(std::int64_t row, std::int64_t column) const {
    return data[rows[row] + columns[column]];
  }
  View transposed() const { return {data, columns, rows}; }

  /// The matrix that is laid out like this one, at another address.
  template <class Other>
  View<Other> at(Other address) const {
    return {address, rows, columns};
  }
  template <class Other>
  requires std::convertible_to<Pointer, Other>
  operator View<Other>() const { return {data, rows, columns}; }  // NOLINT(*-explicit-*)

  /// The part whose first element is (row, column).
  View from(std::int64_t row, std::int64_t column) const {
    View part = *this;
    const auto skip = [&part](Axis& axis, std::int64_t count) {
      if (axis.list != nullptr) {
        axis.list += count;
      } else {
        part.data += count * axis.stride;
      }
    };
    skip(part.rows, row);
    skip(part.columns, column);
    return part;
  }
};

template <class T>
using Matrix = View<T*>;

template <class T>
Matrix<T> row_major(T* data, std::int64_t row_stride) {
  return {data, {row_stride}};
}

template <bool constant>
View<RealsOf<constant>> row_major(RealsOf<constant> data, std::int64_t row_stride) {
  return {data, {row_stride}};
}

/// Copies `rows` x `columns` elements. It is fast if each matrix has a contiguous axis.
void copy(Matrix<const float> from, Matrix<float> to, std::int64_t rows, std::int64_t columns);

/// The same for bf16, where it must transpose: `from` has a stride of 1 between its rows, and `to`
/// between its columns.
void copy(Matrix<const BFloat16> from, Matrix<BFloat16> to, std::int64_t rows,
          std::int64_t columns);

/// Writes the matrix `from` [rows, columns] to `to` [columns, rows]. They may not overlap.
void transpose_matrix(const float* from, float* to, std::int64_t rows, std::int64_t columns);

}  // namespace lockstep::cpu
