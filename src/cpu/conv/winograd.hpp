// The matrices of Winograd's minimal filtering, derived at compile time, and the transforms that
// apply them.
//
// F(tile, window) makes `tile` outputs of a correlation from tile + window - 1 inputs, with one
// multiplication at each of as many points. It is polynomial multiplication by evaluation and
// interpolation (Toom-Cook), transposed:
//
//   y = Outputs' ((Weights w) * (Inputs x))        ' transposes, * is element-wise
//
// Each matrix has a row per point. With others(p) the product of (z - q) over the finite points q
// other than p, the rows for p are:
//
//   Outputs   1, p, p^2, ...
//   Weights   1, p, p^2, ... over the value of others(p) at p
//   Inputs    the coefficients of others(p)
//
// The last point is infinity, where the value of a polynomial is its leading coefficient.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include <lockstep/core/range.hpp>

#include "cpu/gemm/matrix.hpp"

namespace lockstep::cpu::winograd {

/// The finite points, chosen for a small rounding error. Pairs p, -p come first: their rows differ
/// only in the sign of every other column, which halves the work of a transform.
template <int Points>
constexpr std::array<double, Points - 1> finite_points() {
  if constexpr (Points == 6) return {0.625, -0.625, 1.5, -1.5, 0};
  if constexpr (Points == 8) return {0.5, -0.5, 1, -1, 2, -2, 0};
  if constexpr (Points == 9) return {0.25, -0.25, 0.6875, -0.6875, 1.125, -1.125, 2.25, -2.25};
}

template <int Points, int Size>
struct Transform {
  static constexpr int points = Points;
  static constexpr int size = Size;
  /// The rows before this one come in pairs.
  static constexpr int paired = (Points - 1) / 2 * 2;
  std::array<std::array<float, Size>, Points> rows{};
};

/// The coefficients of others(p) for point number `point`, the constant first.
template <int Points>
constexpr std::array<double, Points> others(int point) {
  std::array<double, Points> coefficients{1};
  for (int other = 0; other < Points - 1; ++other) {
    if (other == point) continue;
    const double root = finite_points<Points>()[other];
    for (int i = Points - 1; i >= 0; --i) {
      coefficients[i] = (i > 0 ? coefficients[i - 1] : 0) - root * coefficients[i];
    }
  }
  return coefficients;
}

/// The powers of each point, over the value of others(p) there if `divided`.
template <int Points, int Size>
constexpr Transform<Points, Size> powers(bool divided) {
  constexpr auto finite = finite_points<Points>();
  Transform<Points, Size> matrix;
  for (int point = 0; point < Points - 1; ++point) {
    double value = 1;
    for (int other = 0; other < Points - 1; ++other) {
      if (divided && other != point) value /= finite[point] - finite[other];
    }
    for (float& entry : matrix.rows[point]) {
      entry = static_cast<float>(value);
      value *= finite[point];
    }
  }
  matrix.rows.back().back() = 1;
  return matrix;
}

template <int Points>
constexpr Transform<Points, Points> coefficients_of_others() {
  Transform<Points, Points> matrix;
  for (int point = 0; point < Points; ++point) {
    const auto coefficients = others<Points>(point);
    for (int i = 0; i < Points; ++i) matrix.rows[point][i] = static_cast<float>(coefficients[i]);
  }
  return matrix;
}

template <int Tile, int Window>
struct Matrices {
  static constexpr int points = Tile + Window - 1;
  static constexpr auto inputs = coefficients_of_others<points>();
  static constexpr auto weights = powers<points, Window>(true);
  static constexpr auto outputs = powers<points, Tile>(false);
};

// Winograd's transforms in two dimensions, on vectors of channels. To spread is to go from pixels
// or taps to points, and to gather is to go back, by the transposed matrix.

/// The sizes of one example of an image.
struct ImageShape {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t channels = 0;

  std::int64_t elements() const { return height * width * channels; }
};

/// A matrix for each point, with a column for each channel that is being worked on.
struct Spread {
  float* data;
  std::int64_t point_stride;
  std::int64_t row_stride;

  template <class T = const float>
  Matrix<T> at(std::int64_t point) const {
    return row_major<T>(data + point * point_stride, row_stride);
  }
  Spread from(std::int64_t row) const {
    return {data + row * row_stride, point_stride, row_stride};
  }
};

/// Some channels of some tiles of a batch of images. Tiles are numbered by example, row and column.
struct Tiles {
  ImageShape image;
  /// How many tiles an example has each way.
  std::int64_t down, across;
  /// How far above and left of the image its first tile starts.
  std::int64_t padding;
  Range numbers;
  Range channels;
};

/// The windows of weights between all source channels and some target channels.
struct Windows {
  std::int64_t sources;
  Range targets;
  std::int64_t source_stride, target_stride;
  /// Whether each window is rotated by 180 degrees.
  bool flipped;
};

/// The transforms of F(tile x tile, window x window). A Spread has a row per tile or source
/// channel.
struct Transforms {
  std::int64_t tile;
  /// The number of evaluation points, in both dimensions together.
  std::int64_t points;
  /// `zeros` stands in for a row of pixels outside the image.
  void (*spread_inputs)(ConstReals image, const Tiles&, const void* zeros, Spread to);
  void (*spread_outputs)(ConstReals image, const Tiles&, const void* zeros, Spread to);
  void (*spread_weights)(const float* weights, const Windows&, Spread to);
  /// The `bias` may be null.
  void (*gather_outputs)(Spread from, Reals image, const Tiles&, const float* bias, bool relu);
  void (*gather_weights)(Spread from, float* weights, const Windows&, bool add);
};

/// There are F(4, 3), F(7, 3), F(2, 5), F(4, 5) and F(5, 5).
template <int Tile, int Window>
Transforms transforms();

}  // namespace lockstep::cpu::winograd
