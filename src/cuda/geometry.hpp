// How work is cut into blocks. It depends on sizes alone, never on the GPU, and so do the bits of
// every sum. Kernels may call what is constexpr.
#pragma once

#include <algorithm>
#include <cstdint>

#include <lockstep/core/range.hpp>
#include <lockstep/core/shape.hpp>

#include "device/kernel_specs.hpp"

namespace lockstep::cuda {

inline constexpr int warp_size = 32;
/// The threads per block of every launch.
inline constexpr int block_size = 256;
inline constexpr int warps_per_block = block_size / warp_size;

/// The packs of `size` elements that hold any of `elements`.
constexpr Range packs_of(Range elements, int size) {
  return {elements.begin / size, ceil_div(elements.end, size)};
}

/// One thread's part of a Tiling: every `step`th of `rows`, in one column of `columns`. The rows of
/// all matrices are numbered through.
struct Strip {
  Range rows;
  int step = 1;
  std::int64_t column = 0;
  std::int64_t columns = 1;

  constexpr std::int64_t index_of(std::int64_t row) const { return row * columns + column; }
  constexpr std::int64_t size() const { return ceil_div(rows.size(), step); }
};

/// Cuts matrices [rows, columns] into a tile for each block. A thread keeps to one column, so what
/// it knows about that stays in registers, and a warp still reads neighbouring addresses.
///
///            across
///          ┌─────────┬─────────┐
///   band 0 │ block 0 │ block 1 │   Within a tile, threads are in reading order,
///          ├─────────┼─────────┤   and move down together.
///   band 1 │ block 2 │ block 3 │
///          └─────────┴─────────┘
struct Tiling {
  Tiling(std::int64_t matrix_count, std::int64_t row_count, std::int64_t column_count);

  struct Tile {
    std::int64_t matrix;
    std::int64_t band;
    std::int64_t first_column;
  };

  constexpr std::int64_t blocks() const { return matrices * bands * tiles_across; }
  constexpr int down() const { return block_size / across; }

  constexpr Tile tile(std::int64_t block) const {
    const std::int64_t band = block / tiles_across;
    return {band / bands, band % bands, block % tiles_across * across};
  }

  /// A thread that is left over gets no rows, in a column that exists.
  constexpr Strip strip(Tile tile, int thread) const {
    const std::int64_t column = tile.first_column + thread % across;
    const std::int64_t top = tile.band * band_rows + thread / across;
    const std::int64_t bottom = std::min((tile.band + 1) * band_rows, rows);
    if (column >= columns || top >= bottom) return {};
    return {{tile.matrix * rows + top, tile.matrix * rows + bottom}, down(), column, columns};
  }

  std::int64_t matrices;
  std::int64_t rows;
  std::int64_t columns;
  /// A tile's width: a power of two, up to the block's size.
  int across;
  std::int64_t tiles_across;
  std::int64_t band_rows;
  std::int64_t bands;
};

/// One pack of channels in images [batch, height, width, packs].
struct Pixel {
  std::int64_t example;
  int row;
  int column;
  int pack;
};

/// The sizes of such images.
struct Images {
  /// `shape` is in PyTorch's order, and its channels are a multiple of `pack_size`.
  Images(const Shape& shape, int pack_size);

  constexpr std::int64_t count() const { return batch * height * width * packs; }
  constexpr std::int64_t index_of(Pixel pixel) const {
    return ((pixel.example * height + pixel.row) * width + pixel.column) * packs + pixel.pack;
  }
  constexpr Pixel at(std::int64_t index) const {
    const std::int64_t pixel = index / packs;
    const std::int64_t row = pixel / width;
    return {row / height, static_cast<int>(row % height), static_cast<int>(pixel % width),
            static_cast<int>(index % packs)};
  }

  std::int64_t batch;
  int height;
  int width;
  int packs;
};

/// The positions of a sliding window along the rows of an image, or along its columns.
struct Slide {
  explicit Slide(kernels::Window window);

  /// Like Range, in the integers that a GPU is fast at.
  struct Span {
    int begin;
    int end;
  };

  /// Where a window starts, which may be in the padding.
  constexpr int start_of(int window) const { return window * stride - padding; }
  /// The pixels of a window, among `pixels`.
  constexpr Span pixels_in(int window, int pixels) const {
    return {std::max(start_of(window), 0), std::min(start_of(window) + size, pixels)};
  }
  /// The windows that hold a pixel, among `windows`.
  constexpr Span windows_over(int pixel, int windows) const {
    return {std::max(pixel + padding - size + stride, 0) / stride,
            std::min((pixel + padding) / stride + 1, windows)};
  }

  int size;
  int stride;
  int padding;
};

}  // namespace lockstep::cuda
