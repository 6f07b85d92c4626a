// Winograd's transforms. Every call is inlined and every loop over a matrix unrolled, so that its
// zeros and ones drop out.

#include <algorithm>
#include <array>

#include "cpu/bf16.hpp"
#include "cpu/conv/winograd.hpp"

namespace lockstep::cpu::winograd {
namespace {

template <int Size>
using Line = std::array<Floats, Size>;

/// Adding to minus zero changes nothing, so the compiler drops that too.
Floats empty_sum() {
  return -Floats{};
}

void add_multiple(Floats& sum, float factor, Floats value) {
  if (factor != 0) sum += factor * value;
}

/// The matrix times `values`.
template <const auto& M>
Line<M.points> spread(const Line<M.size>& values) {
  Line<M.points> result;
#pragma GCC unroll 16
  for (int point = 0; point < M.paired; point += 2) {
    Line<2> halves{empty_sum(), empty_sum()};
#pragma GCC unroll 16
    for (int i = M.size - 1; i >= 0; --i) add_multiple(halves[i % 2], M.rows[point][i], values[i]);
    result[point] = halves[0] + halves[1];
    result[point + 1] =
        M.rows[point + 1][1] == -M.rows[point][1] ? halves[0] - halves[1] : halves[1] - halves[0];
  }
#pragma GCC unroll 16
  for (int point = M.paired; point < M.points; ++point) {
    result[point] = empty_sum();
#pragma GCC unroll 16
    for (int i = M.size - 1; i >= 0; --i) add_multiple(result[point], M.rows[point][i], values[i]);
  }
  return result;
}

/// The transposed matrix times `values`.
template <const auto& M>
Line<M.size> gather(const Line<M.points>& values) {
  Line<M.size> result;
#pragma GCC unroll 16
  for (int i = 0; i < M.size; ++i) {
    result[i] = empty_sum();
#pragma GCC unroll 16
    for (int point = M.paired; point < M.points; ++point)
      add_multiple(result[i], M.rows[point][i], values[point]);
#pragma GCC unroll 16
    for (int point = 0; point < M.paired; point += 2) {
      const bool same_sign = M.rows[point + 1][i] == M.rows[point][i];
      add_multiple(
          result[i], M.rows[point][i],
          same_sign ? values[point] + values[point + 1] : values[point] - values[point + 1]);
    }
  }
  return result;
}

/// Spreads the square of `read(row, column)`, which is zero outside `columns`.
template <const auto& M, class Read>
void spread_square(const Read& read, Range columns, float* to, std::int64_t point_stride) {
  std::array<Line<M.size>, M.points> half;
#pragma GCC unroll 16
  for (int j = 0; j < M.size; ++j) {
    Line<M.points> column{};
    if (j >= columns.begin && j < columns.end) {
      Line<M.size> values;
#pragma GCC unroll 16
      for (int i = 0; i < M.size; ++i) values[i] = read(i, j);
      column = spread<M>(values);
    }
#pragma GCC unroll 16
    for (int i = 0; i < M.points; ++i) half[i][j] = column[i];
  }
#pragma GCC unroll 1
  for (const Line<M.size>& row : half) {
    const Line<M.points> result = spread<M>(row);
#pragma GCC unroll 16
    for (int j = 0; j < M.points; ++j, to += point_stride) store(to, result[j]);
  }
}

/// Gathers a square, and calls `write(row, column, value)` for its first `rows` and `columns`.
template <const auto& M, class Write>
void gather_square(const float* from, std::int64_t point_stride, std::int64_t rows,
                   std::int64_t columns, const Write& write) {
  std::array<Line<M.points>, M.size> half;
#pragma GCC unroll 1
  for (int i = 0; i < M.points; ++i) {
    Line<M.points> values;
#pragma GCC unroll 16
    for (int j = 0; j < M.points; ++j, from += point_stride) values[j] = load(from);
    const Line<M.size> row = gather<M>(values);
#pragma GCC unroll 16
    for (int j = 0; j < M.size; ++j) half[j][i] = row[j];
  }
  for (int j = 0; j < columns; ++j) {
    const Line<M.size> column = gather<M>(half[j]);
#pragma GCC unroll 16
    for (int i = 0; i < M.size; ++i) {
      if (i < rows) write(i, j, column[i]);
    }
  }
}

/// Calls `visit(index, example, top, left)` for each tile, with the place of its first pixel.
template <class Visit>
void for_each_tile(const Tiles& tiles, int tile, const Visit& visit) {
  std::int64_t example = tiles.numbers.begin / (tiles.down * tiles.across);
  std::int64_t row = tiles.numbers.begin / tiles.across % tiles.down;
  std::int64_t column = tiles.numbers.begin % tiles.across;
  for (std::int64_t index = 0; index < tiles.numbers.size(); ++index) {
    visit(index, example, row * tile - tiles.padding, column * tile - tiles.padding);
    if (++column < tiles.across) continue;
    column = 0;
    if (++row < tiles.down) continue;
    row = 0;
    ++example;
  }
}

template <const auto& M, int Tile, class T>
[[gnu::flatten]] void spread_pixels(const T* image, const Tiles& tiles, const T* zeros, Spread to) {
  const ImageShape shape = tiles.image;
  const Range channels = tiles.channels;
  for_each_tile(
      tiles, Tile,
      [&](std::int64_t index, std::int64_t example, std::int64_t top, std::int64_t left) {
        std::array<const T*, M.size> rows;
        for (int i = 0; i < M.size; ++i) {
          const bool inside = top + i >= 0 && top + i < shape.height;
          rows[i] = inside
                        ? image + (example * shape.height + top + i) * shape.width * shape.channels
                        : zeros;
        }
        float* target = to.from(index).data;
        for (std::int64_t c = channels.begin; c < channels.end; c += lanes, target += lanes) {
          const auto read = [&](int i, int j) {
            return load(rows[i] + ((left + j) * shape.channels + c));
          };
          spread_square<M>(read, {-left, shape.width - left}, target, to.point_stride);
        }
      });
}

template <const auto& M, int Tile>
void spread_image(ConstReals image, const Tiles& tiles, const void* zeros, Spread to) {
  image.visit([&]<class T>(const T* pixels) {
    spread_pixels<M, Tile>(pixels, tiles, static_cast<const T*>(zeros), to);
  });
}

template <const auto& M, class T>
[[gnu::flatten]] void gather_pixels(Spread from, T* image, const Tiles& tiles, const float* bias,
                                    bool relu) {
  const ImageShape shape = tiles.image;
  const Range channels = tiles.channels;
  for_each_tile(
      tiles, M.size,
      [&](std::int64_t index, std::int64_t example, std::int64_t top, std::int64_t left) {
        T* corner = image + ((example * shape.height + top) * shape.width + left) * shape.channels;
        const float* source = from.from(index).data;
        for (std::int64_t c = channels.begin; c < channels.end; c += lanes, source += lanes) {
          const Floats shift = bias != nullptr ? load(bias + c) : Floats{};
          const Floats floor = splat(relu ? 0 : -__builtin_inff());
          const auto write = [&](int i, int j, Floats value) {
            value += shift;
            store(corner + (i * shape.width + j) * shape.channels + c,
                  value < floor ? floor : value);
          };
          gather_square<M>(source, from.point_stride, shape.height - top,
                           std::min<std::int64_t>(M.size, shape.width - left), write);
        }
      });
}

template <const auto& M>
void gather_image(Spread from, Reals image, const Tiles& tiles, const float* bias, bool relu) {
  image.visit([&](auto* pixels) { gather_pixels<M>(from, pixels, tiles, bias, relu); });
}

/// Calls `visit(offset in the weights, place in the Spread)` for each vector of windows.
template <class Visit>
void for_each_window(const Windows& windows, Spread spread, const Visit& visit) {
  for (std::int64_t source = 0; source < windows.sources; ++source) {
    float* place = spread.from(source).data;
    for (std::int64_t target = windows.targets.begin; target < windows.targets.end;
         target += lanes, place += lanes) {
      visit(source * windows.source_stride + target * windows.target_stride, place);
    }
  }
}

template <const auto& M>
[[gnu::flatten]] void spread_weights(const float* weights, const Windows& windows, Spread to) {
  constexpr int taps = M.size * M.size;
  for_each_window(windows, to, [&](std::int64_t offset, float* target) {
    std::array<float, std::size_t{taps} * lanes> by_tap;
    copy(row_major(weights + offset, windows.target_stride).transposed(),
         row_major(by_tap.data(), lanes), taps, lanes);
    const auto read = [&](int i, int j) {
      const int tap = i * M.size + j;
      return load(&by_tap[std::size_t{lanes} * (windows.flipped ? taps - 1 - tap : tap)]);
    };
    spread_square<M>(read, {0, M.size}, target, to.point_stride);
  });
}

template <const auto& M>
[[gnu::flatten]] void gather_weights(Spread from, float* weights, const Windows& windows,
                                     bool add) {
  constexpr int taps = M.size * M.size;
  for_each_window(windows, from, [&](std::int64_t offset, const float* source) {
    std::array<float, std::size_t{taps} * lanes> by_tap{};
    if (add)
      copy(row_major<const float>(weights + offset, windows.target_stride).transposed(),
           row_major(by_tap.data(), lanes), taps, lanes);
    gather_square<M>(source, from.point_stride, M.size, M.size, [&](int i, int j, Floats value) {
      float* sum = &by_tap[std::size_t{lanes} * (i * M.size + j)];
      store(sum, load(sum) + value);
    });
    copy(row_major<const float>(by_tap.data(), lanes).transposed(),
         row_major(weights + offset, windows.target_stride), lanes, taps);
  });
}

}  // namespace

template <int Tile, int Window>
Transforms transforms() {
  using F = Matrices<Tile, Window>;
  return {.tile = Tile,
          .points = F::points * F::points,
          .spread_inputs = spread_image<F::inputs, Tile>,
          .spread_outputs = spread_image<F::outputs, Tile>,
          .spread_weights = spread_weights<F::weights>,
          .gather_outputs = gather_image<F::outputs>,
          .gather_weights = gather_weights<F::weights>};
}

template Transforms transforms<4, 3>();

template Transforms transforms<7, 3>();
template Transforms transforms<2, 5>();
template Transforms transforms<4, 5>();
template Transforms transforms<5, 5>();

}  // namespace lockstep::cpu::winograd
