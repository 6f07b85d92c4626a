// Cuts a GEMM in bf16 into blocks, and pairs their operands for the microkernel. It works as
// gemm.cpp does for floats, except that a sum may be rounded only once: a block that goes to bf16
// has the whole depth.
#include <algorithm>
#include <array>

#include "cpu/amx/gemm.hpp"
#include "cpu/gemm/gemm.hpp"
#include "cpu/gemm/microkernel.hpp"
#include "cpu/gemm/pairs.hpp"

namespace lockstep::cpu {
namespace {

constexpr std::int64_t deepest_block = amx::deepest_pairs;
/// The depth of a block whose sums are kept as floats.
constexpr std::int64_t layer_depth = 512;
constexpr std::int64_t panel_elements = 196'608;
constexpr std::int64_t band_height = 96;
/// A deeper product goes to bf16 through floats, in rectangles of this size.
constexpr std::int64_t sums_rows = 640;
constexpr std::int64_t sums_columns = 128;
/// An operand that is larger cannot be in a near cache.
constexpr std::int64_t far_bytes = 1'000'000;

struct PairScratch {
  std::array<BFloat16, panel_elements> panels;
  /// It holds a band of `a`, or one that is transposed.
  std::array<BFloat16, std::max(2 * band_height * staggered(deepest_block / 2),
                                deepest_block* staggered(band_height))>
      band;
  std::array<float, sums_rows * sums_columns> sums;
};
static_assert(sizeof(PairScratch) <= gemm_scratch_bytes);

/// `depth` is the block's, made even.
template <class T>
void pack(Matrix<const T> b, const MixedGemm& block, std::int64_t depth, PairScratch& scratch) {
  BFloat16* const panels = scratch.panels.data();
  if (b.columns.contiguous()) {
    // Rows are read in order, which the processor sees coming.
    for (std::int64_t k = 0; k < block.k; k += 2) {
      for (std::int64_t column = 0; column < block.n; column += panel_width) {
        interleave(&b(k, column), k + 1 < block.k ? &b(k + 1, column) : nullptr,
                   std::min(panel_width, block.n - column),
                   panels + column * depth + k * panel_width);
      }
    }
    return;
  }
  constexpr std::int64_t at_once = std::min(floats_per_line, panel_width);
  for (std::int64_t column = 0; column < block.n; column += at_once) {
    const std::int64_t count = std::min(at_once, block.n - column);
    const std::int64_t within = column % panel_width;
    transpose_pairs(pair_columns(b.from(0, column).transposed(), count, block.k,
                                 scratch.band.data(), staggered(depth / 2)),
                    count, depth, panels + (column - within) * depth + 2 * within, panel_width);
  }
}

Matrix<const BFloat16> paired_a(const MixedGemm& band, PairScratch& scratch) {
  const auto& a = band.a;
  if (a.columns.list != nullptr || (a.data.is_bf16() && a.columns.contiguous() && band.k % 2 == 0))
    return a.at(a.data.as<BFloat16>());
  return a.data.visit([&](const auto* data) {
    BFloat16* const to = scratch.band.data();
    if (a.columns.contiguous())
      return pair_columns(a.at(data), band.m, band.k, to, staggered(ceil_div(band.k, 2)));
    return pair_rows(a.at(data).transposed(), band.k, band.m, to, staggered(band_height))
        .transposed();
  });
}

void multiply_blocks(const MixedGemm& gemm, PairScratch& scratch) {
  const bool far_a = gemm.m * gemm.k * gemm.a.data.element_bytes() > far_bytes;
  const bool far_b = gemm.k * gemm.n * gemm.b.data.element_bytes() > far_bytes;
  // With few rows a block is soon done with, and the next one must fit in the cache beside it.
  const std::int64_t depth = gemm.c.data.is_bf16() ? deepest_block : layer_depth;
  const std::int64_t elements = std::max(panel_elements / (far_b && gemm.m <= 512 ? 3 : 1),
                                         std::min(round_up(gemm.k, 32), depth) * panel_width);
  const Blocks blocks(gemm, {32, panel_width}, depth, elements);
  for (std::int64_t index = 0; index < blocks.size(); ++index) {
    const MixedGemm block = blocks[index];
    const MixedGemm next = blocks[index + 1];
    const std::int64_t even = round_up(block.k, 2);
    block.b.data.visit([&](const auto* data) { pack(block.b.at(data), block, even, scratch); });
    std::array<Prefetcher, 2> prefetchers;
    if (far_b) prefetchers[0] = {next.b, next.k, next.n, pieces_of(block)};
    for (std::int64_t row = 0; row < block.m; row += band_height) {
      const MixedGemm band = block.band(row, band_height);
      const MixedGemm coming = row + band_height < block.m
                                   ? block.band(row + band_height, band_height)
                                   : next.band(0, band_height);
      if (far_a) prefetchers[1] = {coming.a, coming.m, coming.k, pieces_of(band)};
      multiply_panels(PairGemm{band.m,
                               band.n,
                               even,
                               paired_a(band, scratch),
                               {scratch.panels.data(), {panel_width}, {2}},
                               band.c,
                               band.addend,
                               band.bias,
                               band.relu},
                      even * panel_width, std::span(prefetchers).first(far_a || far_b ? 2 : 0));
    }
  }
}

}  // namespace

void multiply_in_bf16(const MixedGemm& gemm, void* memory) {
  auto& scratch = *static_cast<PairScratch*>(memory);
  if (!gemm.c.data.is_bf16() || gemm.k <= deepest_block) return multiply_blocks(gemm, scratch);
  const Matrix<float> sums = row_major(scratch.sums.data(), sums_columns);
  const std::int64_t down = ceil_div(gemm.m, sums_rows);
  for (std::int64_t share = 0; share < down; ++share) {
    for (std::int64_t column = 0; column < gemm.n; column += sums_columns) {
      const MixedGemm part = gemm.part(share_of(gemm.m, share, down),
                                       {column, std::min(column + sums_columns, gemm.n)});
      multiply_blocks({part.m, part.n, part.k, part.a, part.b, sums}, scratch);
      finish(part, sums);
    }
  }
}

}  // namespace lockstep::cpu
