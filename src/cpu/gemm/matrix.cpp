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

/// Transposes 4 x 4 elements in registers: two perfect shuffles of the rows.
void transpose_four(const float* from, std::int64_t from_stride, float* to,
                    std::int64_t to_stride) {
  std::array<Quad, 4> rows{};
  for (int row = 0; row < 4; ++row) std::memcpy(&rows[row], from + row * from_stride, sizeof(Quad));
  for (int round = 0; round < 2; ++round) {
    rows = {__builtin_shufflevector(rows[0], rows[2], 0, 4, 1, 5),
            __builtin_shufflevector(rows[0], rows[2], 2, 6, 3, 7),
            __builtin_shufflevector(rows[1], rows[3], 0, 4, 1, 5),
            __builtin_shufflevector(rows[1], rows[3], 2, 6, 3, 7)};
  }
  for (int row = 0; row < 4; ++row) std::memcpy(to + row * to_stride, &rows[row], sizeof(Quad));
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

void transpose_matrix(const float* from, float* to, std::int64_t rows, std::int64_t columns) {
  if (rows == 1 || columns == 1) {
    std::copy_n(from, rows * columns, to);
    return;
  }

  // A band of 16 rows fills a cache line of each row of `to` that it touches.
  constexpr std::int64_t band = 16;
  const std::int64_t even_rows = rows / 4 * 4;
  const std::int64_t even_columns = columns / 4 * 4;
  for (std::int64_t top = 0; top < even_rows; top += band) {
    const std::int64_t bottom = std::min(top + band, even_rows);
    for (std::int64_t column = 0; column < even_columns; column += 4) {
      for (std::int64_t row = top; row < bottom; row += 4)
        transpose_four(from + row * columns + column, columns, to + column * rows + row, rows);
    }
  }

  // The edges. Colour images, with their three channels, are all edge.
  for (std::int64_t row = even_rows; row < rows; ++row) {
    for (std::int64_t column = 0; column < even_columns; ++column)
      to[column * rows + row] = from[row * columns + column];
  }
  for (std::int64_t column = even_columns; column < columns; ++column) {
    for (std::int64_t row = 0; row < rows; ++row)
      to[column * rows + row] = from[row * columns + column];
  }
}

}  // namespace lockstep::cpu
