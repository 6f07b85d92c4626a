// The layout of bf16 operands. The processor multiplies words that each hold two neighbouring terms
// of a sum, so in both operands of a GEMM the element at an odd k must lie right after the one
// before it. Such a matrix is *paired*, and is read at even k only. An odd depth ends in a zero.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/bf16.hpp"
#include "cpu/gemm/matrix.hpp"

namespace lockstep::cpu {

/// Writes `size` pairs, of an element of `first` and one of `second`. Null stands for zeros.
template <class T>
[[gnu::always_inline]] inline void interleave(const T* first, const T* second, std::int64_t size,
                                              BFloat16* to) {
  for_lanes(
      size, [=](std::int64_t at, int count) __attribute__((always_inline)) {
        const Words low = first != nullptr ? isa::widen(load_bf16(first + at, count)) : Words{};
        const Words high = second != nullptr ? isa::widen(load_bf16(second + at, count)) : Words{};
        store(reinterpret_cast<float*>(to) + at, Floats(low | high << 16U), count);
      });
}

/// Pairs a matrix [depth, columns] whose columns are contiguous. `stride` is in words.
template <class T>
Matrix<const BFloat16> pair_rows(Matrix<const T> from, std::int64_t depth, std::int64_t columns,
                                 BFloat16* to, std::int64_t stride) {
  for (std::int64_t k = 0; k < depth; k += 2)
    interleave(&from(k, 0), k + 1 < depth ? &from(k + 1, 0) : nullptr, columns, to + k * stride);
  return {to, {stride}, {2}};
}

/// Pairs a matrix [rows, depth] whose columns are contiguous. `stride` is in words.
template <class T>
Matrix<const BFloat16> pair_columns(Matrix<const T> from, std::int64_t rows, std::int64_t depth,
                                    BFloat16* to, std::int64_t stride) {
  for (std::int64_t row = 0; row < rows; ++row) {
    copy_numbers(&from(row, 0), depth, to + 2 * row * stride);
    if (depth % 2 == 1) to[2 * row * stride + depth] = {};
  }
  return {to, {2 * stride}};
}

/// Transposes what `pair_columns` has made into the layout of `pair_rows`.
inline Matrix<const BFloat16> transpose_pairs(Matrix<const BFloat16> from, std::int64_t rows,
                                              std::int64_t depth, BFloat16* to,
                                              std::int64_t stride) {
  copy(row_major(reinterpret_cast<const float*>(from.data), from.rows.stride / 2).transposed(),
       row_major(reinterpret_cast<float*>(to), stride), ceil_div(depth, 2), rows);
  return {to, {stride}, {2}};
}

}  // namespace lockstep::cpu
