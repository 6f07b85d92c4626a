#include "cuda/geometry.hpp"

#include <bit>

#include "core/fail.hpp"

namespace lockstep::cuda {
namespace {

/// About as many blocks as an H100's 132 multiprocessors hold at once.
constexpr std::int64_t enough_blocks = 1024;
/// Fewer rows would not repay a thread's start and the sums at its end.
constexpr std::int64_t least_rows_per_thread = 8;

/// The width of a tile: a warp's size, but more if rows are few, and less if columns are.
int tile_width(std::int64_t rows, std::int64_t columns) {
  int across = warp_size;
  while (across < block_size && rows < least_rows_per_thread * (block_size / across)) across *= 2;
  return static_cast<int>(std::min<std::uint64_t>(across, std::bit_ceil<std::uint64_t>(columns)));
}

/// Converts a size to int. The limit leaves room to add a few such sizes without overflow.
int as_int(std::int64_t size) {
  constexpr std::int64_t most = 1 << 29;
  if (size > most) reject("a GPU pools over sizes up to {}, not {}", most, size);
  return static_cast<int>(size);
}

}  // namespace

Tiling::Tiling(std::int64_t matrix_count, std::int64_t row_count, std::int64_t column_count)
    : matrices(matrix_count),
      rows(row_count),
      columns(column_count),
      across(tile_width(rows, columns)),
      tiles_across(ceil_div(columns, across)) {
  const std::int64_t tiles = std::max<std::int64_t>(matrices * tiles_across, 1);
  const std::int64_t most_bands = std::max<std::int64_t>(enough_blocks / tiles, 1);
  band_rows = down() * std::max(ceil_div(rows, most_bands * down()), least_rows_per_thread);
  bands = std::max<std::int64_t>(ceil_div(rows, band_rows), 1);
}

Images::Images(const Shape& shape, int pack_size)
    : batch(shape[0]),
      height(as_int(shape[2])),
      width(as_int(shape[3])),
      packs(as_int(shape[1] / pack_size)) {}

Slide::Slide(kernels::Window window)
    : size(as_int(window.size)), stride(as_int(window.stride)), padding(as_int(window.padding)) {}

}  // namespace lockstep::cuda
