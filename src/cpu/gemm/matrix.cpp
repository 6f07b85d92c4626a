// Copies and transposes of matrices, with shuffles in vector registers.
#include "cpu/gemm/matrix.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "cpu/simd.hpp"

namespace lockstep::cpu {
namespace {

using Quad [[gnu::vector_size(4 * sizeof(float))]] = float;

Quad load_quad(const float* from) {
  Quad values;
  std::memcpy(&values, from, sizeof(values));
  return values;
}

/// Puts together a vector from groups of four floats that lie `stride` apart.
template <int Width>
auto load_quads(const float* from, std::int64_t stride) {
  if constexpr (Width == 4) {
    return load_quad(from);
  } else {
    return __builtin_shufflevector(load_quad(from), load_quad(from + stride), 0, 1, 2, 3, 4, 5, 6,
                                   7);
  }
}

/// Interleaves the low or high halves of each group of four, by single floats or by pairs.
template <int Run, int Half, class V, int... I>
V interleave(V a, V b, std::integer_sequence<int, I...>) {
  return __builtin_shufflevector(
      a, b,
      (I / 4 * 4 + Half * 2 + (Run == 1 ? I % 4 / 2 : I % 2) + I / Run % 2 * sizeof...(I))...);
}

/// Both matrices have contiguous rows, of at least `lanes` elements.
void copy_rows(Matrix<const float> from, Matrix<float> to, std::int64_t rows,
               std::int64_t columns) {
  for (std::int64_t i = 0; i < rows; ++i) {
    const float* source = from.data + from.rows[i];
    float* target = to.data + to.rows[i];
    // The last vector may overlap the one before it.
    for (std::int64_t j = 0; j < columns - lanes; j += lanes) store(target + j, load(source + j));
    store(target + columns - lanes, load(source + columns - lanes));
  }
}

/// Turns contiguous rows into contiguous columns, `Width` x 4 elements at a time. The last overlap.
template <int Width>
void transpose(const float* from, std::int64_t from_stride, float* to, std::int64_t to_stride,
               std::int64_t rows, std::int64_t columns) {
  constexpr std::make_integer_sequence<int, Width> each;
  for (std::int64_t row = 0; row < rows; row += Width) {
    const std::int64_t i = std::min(row, rows - Width);
    const auto turn = [&](std::int64_t j) {
      const auto get = [&](int r) {
        return load_quads<Width>(from + (i + r) * from_stride + j, 4 * from_stride);
      };
      const auto put = [&](int c, auto values) {
        std::memcpy(to + (j + c) * to_stride + i, &values, sizeof(values));
      };
      const auto low_01 = interleave<1, 0>(get(0), get(1), each);
      const auto high_01 = interleave<1, 1>(get(0), get(1), each);
      const auto low_23 = interleave<1, 0>(get(2), get(3), each);
      const auto high_23 = interleave<1, 1>(get(2), get(3), each);
      put(0, interleave<2, 0>(low_01, low_23, each));
      put(1, interleave<2, 1>(low_01, low_23, each));
      put(2, interleave<2, 0>(high_01, high_23, each));
      put(3, interleave<2, 1>(high_01, high_23, each));
    };
    for (std::int64_t j = 0; j < columns - 4; j += 4) turn(j);
    turn(columns - 4);
  }
}

/// Transposes a square whose rows take 16 bytes each, by perfect shuffles of the rows in registers.
template <class Bits, int... I>
void transpose_square(const void* from, std::int64_t from_stride, void* to, std::int64_t to_stride,
                      std::integer_sequence<int, I...> /*each*/) {
  constexpr int side = sizeof...(I);
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute of an alias in a template.
  typedef Bits Row __attribute__((vector_size(16)));
  Row rows[side];  // NOLINT(*-avoid-c-arrays): so it does in a template's argument.
  (std::memcpy(&rows[I], static_cast<const Bits*>(from) + I * from_stride, sizeof(Row)), ...);
  const auto zip = [](Row a, Row b, bool high) {
    return high ? __builtin_shufflevector(a, b, (side / 2 + I / 2 + I % 2 * side)...)
                : __builtin_shufflevector(a, b, (I / 2 + I % 2 * side)...);
  };
#pragma GCC unroll 3
  for (int round = 1; round < side; round *= 2) {
    // NOLINTNEXTLINE(*-avoid-c-arrays)
    const Row next[side]{zip(rows[I / 2], rows[(I + side) / 2], I % 2 == 1)...};
    ((rows[I] = next[I]), ...);
  }
  (std::memcpy(static_cast<Bits*>(to) + I * to_stride, &rows[I], sizeof(Row)), ...);
}

/// Writes `from` [rows, columns] to `to` [columns, rows], each with its stride between rows.
template <class Bits, class T>
void transpose_in_squares(const T* from, std::int64_t from_stride, T* to, std::int64_t to_stride,
                          std::int64_t rows, std::int64_t columns) {
  constexpr int side = 16 / sizeof(T);
  // A band fills a cache line of each row of `to` that it touches.
  constexpr std::int64_t band = std::int64_t{4} * side;
  const std::int64_t even_rows = rows / side * side;
  const std::int64_t even_columns = columns / side * side;
  for (std::int64_t top = 0; top < even_rows; top += band) {
    const std::int64_t bottom = std::min(top + band, even_rows);
    for (std::int64_t column = 0; column < even_columns; column += side) {
      for (std::int64_t row = top; row < bottom; row += side) {
        transpose_square<Bits>(from + row * from_stride + column, from_stride,
                               to + column * to_stride + row, to_stride,
                               std::make_integer_sequence<int, side>{});
      }
    }
  }

  // The edges. Colour images, with their three channels, are all edge.
  for (std::int64_t row = even_rows; row < rows; ++row) {
    for (std::int64_t column = 0; column < even_columns; ++column)
      to[column * to_stride + row] = from[row * from_stride + column];
  }
  for (std::int64_t column = even_columns; column < columns; ++column) {
    for (std::int64_t row = 0; row < rows; ++row)
      to[column * to_stride + row] = from[row * from_stride + column];
  }
}

}  // namespace

void copy(Matrix<const float> from, Matrix<float> to, std::int64_t rows, std::int64_t columns) {
  if (from.columns.contiguous() && to.columns.contiguous() && columns >= lanes) {
    return copy_rows(from, to, rows, columns);
  }
  if (from.rows.contiguous() && from.columns.list == nullptr && to.columns.contiguous() &&
      to.rows.list == nullptr && std::min(rows, columns) >= 4) {
    constexpr int wide = std::min(lanes, 8);
    const auto turn = columns >= wide ? transpose<wide> : transpose<4>;
    return turn(from.data, from.columns.stride, to.data, to.rows.stride, columns, rows);
  }
  for (std::int64_t i = 0; i < rows; ++i) {
    for (std::int64_t j = 0; j < columns; ++j) to(i, j) = from(i, j);
  }
}

void copy(Matrix<const BFloat16> from, Matrix<BFloat16> to, std::int64_t rows,
          std::int64_t columns) {
  transpose_in_squares<std::uint16_t>(from.data, from.columns.stride, to.data, to.rows.stride,
                                      columns, rows);
}

void transpose_matrix(const float* from, float* to, std::int64_t rows, std::int64_t columns) {
  transpose_in_squares<std::uint32_t>(from, columns, to, rows, rows, columns);
}

}  // namespace lockstep::cpu
