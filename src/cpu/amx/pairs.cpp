// The microkernel for bf16 on AMX. A strip of 32 rows of `a` is copied into tiles, and multiplied
// by the panels of `b` where they lie.
#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/amx/gemm.hpp"
#include "cpu/amx/registers.hpp"
#include "cpu/gemm/microkernel.hpp"

namespace lockstep::cpu::amx {
namespace {

constexpr std::int64_t tile_depth = std::int64_t{2} * side;

/// Copies the tile of `a` that begins at (row, k), with zeros beyond its edges.
void copy_tile(const PairGemm& gemm, std::int64_t row, std::int64_t k, Tile& tile) {
  const std::int64_t rows = std::min<std::int64_t>(gemm.m - row, side);
  const std::int64_t words = std::min<std::int64_t>(ceil_div(gemm.k - k, 2), side);
  if (rows < side || words < side) tile = {};
  std::array<std::int64_t, side> offsets{};
  bool is_run = words == side;
  for (std::int64_t word = 0; word < words; ++word) {
    offsets[word] = gemm.a.columns[k + 2 * word];
    is_run = is_run && offsets[word] == offsets[0] + 2 * word;
  }
  for (std::int64_t i = 0; i < rows; ++i) {
    const BFloat16* from = gemm.a.data + gemm.a.rows[row + i];
    if (is_run) {
      std::memcpy(tile.rows[i].data(), from + offsets[0], sizeof(tile.rows[i]));
      continue;
    }
    for (std::int64_t word = 0; word < words; ++word)
      std::memcpy(&tile.rows[i][word], from + offsets[word], sizeof(float));
  }
}

/// Loads the tile at depth `k` of 16 columns of `b`. Rows past its end are never read.
template <int R>
void load_b(const Registers& registers, const PairGemm& gemm, const BFloat16* columns,
            std::int64_t k) {
  const std::int64_t row_bytes = gemm.b.rows.stride * std::int64_t{sizeof(float)};
  if (k + tile_depth <= gemm.k + 1) return registers.load<R>(columns + gemm.b.rows[k], row_bytes);
  Tile last{};
  for (std::int64_t at = k; at < gemm.k; at += 2)
    std::memcpy(last.rows[(at - k) / 2].data(), columns + gemm.b.rows[at], sizeof(last.rows[0]));
  registers.load<R>(last);
}

template <int R>
void finish_tile(const Registers& registers, const PairGemm& gemm, std::int64_t row,
                 std::int64_t column) {
  if (row >= gemm.m || column >= gemm.n) return;
  Tile sums;  // NOLINT(*-member-init)
  registers.store<R>(sums);
  const auto count = static_cast<int>(std::min<std::int64_t>(gemm.n - column, side));
  for (std::int64_t i = 0; i < std::min<std::int64_t>(gemm.m - row, side); ++i)
    finish(gemm, row + i, column, load(sums.rows[i].data()), count);
}

}  // namespace

void multiply_pairs(const PairGemm& gemm, std::int64_t panel_stride,
                    std::span<Prefetcher> prefetchers) {
  const Registers registers;
  const std::int64_t steps = ceil_div(gemm.k, tile_depth);
  std::array<std::array<Tile, 2>, deepest_pairs / tile_depth> strip;  // NOLINT(*-member-init)
  for (std::int64_t row = 0; row < gemm.m; row += piece_side) {
    for (std::int64_t step = 0; step < steps; ++step) {
      copy_tile(gemm, row, step * tile_depth, strip[step][0]);
      copy_tile(gemm, row + side, step * tile_depth, strip[step][1]);
    }
    for (std::int64_t column = 0; column < gemm.n; column += piece_side) {
      // A piece here is as large as three of those that the prefetchers count.
      for (Prefetcher& prefetcher : prefetchers) prefetcher.step(3);
      const BFloat16* left =
          gemm.b.data + column / panel_width * panel_stride + 2 * (column % panel_width);
      const BFloat16* right = column + side < gemm.n ? left + tile_depth : left;
      registers.zero<0, 1, 2, 3>();
      for (std::int64_t step = 0; step < steps; ++step) {
        registers.load<4>(strip[step][0]);
        load_b<6>(registers, gemm, left, step * tile_depth);
        registers.multiply_add<0, 4, 6>();
        load_b<7>(registers, gemm, right, step * tile_depth);
        registers.multiply_add<1, 4, 7>();
        registers.load<5>(strip[step][1]);
        registers.multiply_add<2, 5, 6>();
        registers.multiply_add<3, 5, 7>();
      }
      finish_tile<0>(registers, gemm, row, column);
      finish_tile<1>(registers, gemm, row, column + side);
      finish_tile<2>(registers, gemm, row + side, column);
      finish_tile<3>(registers, gemm, row + side, column + side);
    }
  }
}

}  // namespace lockstep::cpu::amx
