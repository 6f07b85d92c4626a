// Divides a GEMM among threads, and runs it on AMX or on the vector kernels.
#include "cpu/gemm/gemm.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/amx/gemm.hpp"
#include "cpu/gemm/microkernel.hpp"
#include "cpu/threads.hpp"

namespace lockstep::cpu {
namespace {

Gemm in_floats(const MixedGemm& gemm) {
  return {gemm.m,
          gemm.n,
          gemm.k,
          gemm.a.at(gemm.a.data.as<float>()),
          gemm.b.at(gemm.b.data.as<float>()),
          gemm.c.at(gemm.c.data.as<float>()),
          gemm.addend.as<float>(),
          gemm.bias,
          gemm.relu};
}

struct Method {
  void (*multiply)(const MixedGemm&, void* scratch);
  /// Threads' shares start at multiples of these.
  std::int64_t rows, columns;
};

Method method_for(const MixedGemm& gemm) {
  if (gemm.a.data.is_bf16() || gemm.b.data.is_bf16() || gemm.c.data.is_bf16())
    return {multiply_in_bf16, amx::trusted() ? amx::piece_side : register_rows, panel_width};
  const auto readable = [](const View<ConstReals>& operand) {
    return operand.rows.list == nullptr && operand.columns.list == nullptr &&
           (operand.rows.stride == 1 || operand.columns.stride == 1);
  };
  if (readable(gemm.a) && readable(gemm.b) && amx::pays(gemm.m, gemm.n, gemm.k) && !amx::fault()) {
    return {[](const MixedGemm& part, void* scratch) { amx::multiply(in_floats(part), scratch); },
            amx::piece_side, amx::piece_side};
  }
  return {
      [](const MixedGemm& part, void* scratch) { multiply_on_vectors(in_floats(part), scratch); },
      register_rows, panel_width};
}

/// Into how many shares `count` threads cut the rows. Each thread reads its rows of `a` and packs
/// its columns of `b`, which costs about as much as some more columns and rows.
int row_shares(const MixedGemm& gemm, Method method, int count) {
  const auto cost = [&](int shares) {
    const std::int64_t rows = round_up(ceil_div(gemm.m, shares), method.rows);
    const std::int64_t columns = round_up(ceil_div(gemm.n, count / shares), method.columns);
    return (rows + 8) * (columns + 4);
  };
  int best = 1;
  for (int shares = 2; shares <= count; ++shares) {
    if (cost(shares) < cost(best)) best = shares;
  }
  return best;
}

// On the vector kernels, a block of b is packed into panels and stays in the L2 cache, while bands
// of rows of a are multiplied by it. Of large operands, the next band or block is prefetched.

constexpr std::int64_t block_depth = 256;
constexpr std::int64_t block_elements = 65'536;
/// With so few rows a block is soon done with, and the next one must fit in the cache beside it.
constexpr std::int64_t few_rows = 128;
constexpr std::int64_t small_block_elements = 16'384;
constexpr std::int64_t band_rows = 48;
/// Rows that are further apart than this evict each other, if their stride is a power of two.
constexpr std::int64_t harmless_stride = 64;
/// An operand that is larger cannot be in a near cache. Prefetching a smaller one only costs time.
constexpr std::int64_t far_elements = 250'000;

static_assert(sizeof(float) * (block_elements + block_depth * band_rows) <= gemm_scratch_bytes);
static_assert(small_block_elements >= block_depth * panel_width);

/// Which operands are prefetched.
struct Far {
  bool a;
  bool b;
};

bool needs_packing(const Gemm& block) {
  const auto& b = block.b;
  if (!b.columns.contiguous() || b.rows.list != nullptr || block.n % lanes != 0) return true;
  return block.m > std::int64_t{2} * register_rows && b.rows.stride > harmless_stride;
}

void pack(const Gemm& block, float* panels) {
  const std::int64_t whole = block.n / panel_width * panel_width;
  // What lies beyond the last column is computed and dropped. Zeros keep that fast.
  if (whole < block.n) std::fill_n(panels + whole * block.k, block.k * panel_width, 0.F);
  // Contiguous rows are read in order, which the processor sees coming.
  const std::int64_t by_rows = block.b.columns.contiguous() ? whole : 0;
  for (std::int64_t k = 0, depth = block.k; k < depth; ++k) {
    const float* from = &block.b(k, 0);
    float* to = panels + k * panel_width;
    for (std::int64_t column = 0; column < by_rows; column += panel_width)
      std::memcpy(to + column * depth, from + column, sizeof(float) * panel_width);
  }
  for (std::int64_t column = by_rows; column < block.n; column += panel_width) {
    copy(block.b.from(0, column), row_major(panels + column * block.k, panel_width), block.k,
         std::min(panel_width, block.n - column));
  }
}

/// `next` is the block that follows, and may be empty.
void multiply_block(const Gemm& block, const Gemm& next, Far far, float* scratch) {
  const bool packed = needs_packing(block);
  if (packed) pack(block, scratch);
  std::array<Prefetcher, 2> prefetchers;
  if (far.b) prefetchers[0] = {next.b, next.k, next.n, pieces_of(block)};
  for (std::int64_t row = 0; row < block.m; row += band_rows) {
    Gemm band = block.band(row, band_rows);
    const Gemm coming = row + band_rows < block.m ? block.band(row + band_rows, band_rows)
                                                  : next.band(0, band_rows);
    if (far.a) prefetchers[1] = {coming.a, coming.m, coming.k, pieces_of(band)};
    if (packed) band.b = row_major<const float>(scratch, panel_width);
    if (band.a.rows.contiguous() && band.a.columns.stride > harmless_stride) {
      // A transposed `a` would take a cache line for each k.
      float* copied = scratch + block_elements;
      copy(band.a.transposed(), row_major(copied, band_rows), band.k, band.m);
      band.a = row_major<const float>(copied, band_rows).transposed();
    }
    multiply_panels(band, packed ? band.k * panel_width : panel_width,
                    std::span(prefetchers).first(far.a || far.b ? 2 : 0));
  }
}

}  // namespace

void finish(const MixedGemm& gemm, Matrix<const float> product) {
  for (std::int64_t row = 0; row < gemm.m; ++row) {
    for_lanes(gemm.n, [&](std::int64_t column, int count) {
      finish(gemm, row, column, load(&product(row, column), count), count);
    });
  }
}

void multiply(const MixedGemm& gemm, void* scratch) {
  method_for(gemm).multiply(gemm, scratch);
}

void multiply(const MixedGemm& gemm, void* scratch, Threads threads) {
  constexpr std::int64_t work_worth_a_thread = 1 << 17;
  const int count = threads.shares_for(gemm.m * gemm.n * (gemm.k + 1), work_worth_a_thread);
  const Method method = method_for(gemm);
  const int down = row_shares(gemm, method, count);
  const int across = count / down;
  threads.split(std::int64_t{down} * across, 1, [&](Range, int thread) {
    const Range rows = share_in_units(gemm.m, method.rows, thread / across, down);
    const Range columns = share_in_units(gemm.n, method.columns, thread % across, across);
    if (rows.empty() || columns.empty()) return;
    method.multiply(gemm.part(rows, columns),
                    static_cast<std::byte*>(scratch) + thread * gemm_scratch_bytes);
  });
}

void multiply_on_vectors(const Gemm& gemm, void* scratch) {
  const Far far{gemm.m * gemm.k > far_elements, gemm.k * gemm.n > far_elements};
  const Blocks blocks(gemm, {1, panel_width}, block_depth,
                      far.b && gemm.m <= few_rows ? small_block_elements : block_elements);
  for (std::int64_t index = 0; index < blocks.size(); ++index)
    multiply_block(blocks[index], blocks[index + 1], far, static_cast<float*>(scratch));
}

}  // namespace lockstep::cpu
