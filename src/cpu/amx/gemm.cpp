// The GEMM on AMX. A packed block of b stays in the L2 cache, while the strips of a are multiplied
// by it. Each step overlaps its tile instructions with one task on the vector units: it writes the
// previous piece of c, or packs a slab of the next strip or block.
#include "cpu/amx/gemm.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "cpu/amx/packer.hpp"
#include "cpu/amx/step.hpp"
#include "cpu/gemm/gemm.hpp"
#include "cpu/intrinsics.hpp"

namespace lockstep::cpu::amx {
namespace {

constexpr std::int64_t block_depth = 256;
constexpr std::int64_t block_steps = 64;

/// Double buffers: one of each pair is read while the other is packed.
struct Scratch {
  std::array<std::array<Slabs, block_depth / slab_depth>, 2> strips;
  std::array<std::array<Slabs, block_steps>, 2> blocks;
};
static_assert(strip_lines == piece_side);
static_assert(sizeof(Scratch) <= gemm_scratch_bytes);

/// Finishes a piece of c from its accumulators: it adds the addend and the bias, and applies ReLU.
class Epilogue {
 public:
  /// Stores the accumulators, which hold the piece of c that begins at (row, column).
  void take(const Registers& registers, const Gemm& gemm, std::int64_t row, std::int64_t column) {
    registers.store<0>(sums_[0][0]);
    registers.store<1>(sums_[0][1]);
    registers.store<2>(sums_[1][0]);
    registers.store<3>(sums_[1][1]);
    gemm_ = &gemm;
    row_ = row;
    column_ = column;
  }

  bool has_sums() const { return gemm_ != nullptr; }

  /// Writes that piece to c. `coming` is the start of the next piece, which is prefetched.
  template <class Overlapped>
  [[gnu::noinline, gnu::flatten]] void write(const float* coming, Overlapped step) const {
    const Gemm& gemm = *gemm_;
    const auto columns_from = [&](std::int64_t first) {
      return static_cast<int>(std::clamp<std::int64_t>(gemm.n - column_ - first, 0, side));
    };
    const int left = columns_from(0);
    const int right = columns_from(side);
    const std::int64_t first = row_;
    const std::int64_t rows = gemm.m - first;
    const std::int64_t stride = gemm.c.rows.stride;
    float* const c = gemm.c.data + column_;
    const float* const addend = gemm.addend != nullptr ? gemm.addend + column_ : nullptr;
    const float* const bias = gemm.bias != nullptr ? gemm.bias + column_ : nullptr;
    const Floats left_bias = bias != nullptr ? isa::load_first(bias, left) : Floats{};
    const Floats right_bias = bias != nullptr ? isa::load_first(bias + side, right) : Floats{};
    const Floats floor = splat(gemm.relu ? 0 : -std::numeric_limits<float>::infinity());
    const std::int64_t ahead = coming - (c + first * stride);
#pragma GCC unroll 32
    for (int i = 0; i < strip_lines; ++i) {
      step.before(i, strip_lines);
      if (i >= rows) continue;
      const std::int64_t offset = (first + i) * stride;
      const auto finish = [&](int half, int count, Floats shift) {
        const std::int64_t at = offset + std::int64_t{half} * side;
        Floats values = load(sums_[i / side][half].rows[i % side].data());
        if (addend != nullptr) {
          __builtin_prefetch(addend + at + ahead, 0, 2);
          values += isa::load_first(addend + at, count);
        }
        __builtin_prefetch(c + at + ahead, 0, 2);
        isa::store_first(c + at, isa::larger(floor, values + shift), count);
      };
      finish(0, left, left_bias);
      finish(1, right, right_bias);
    }
  }

 private:
  Sums sums_;
  const Gemm* gemm_ = nullptr;
  std::int64_t row_ = 0;
  std::int64_t column_ = 0;
};

class Pipeline {
 public:
  Pipeline(const Gemm& gemm, Scratch& scratch)
      : blocks_(gemm, {slab_depth, strip_lines}, block_depth,
                block_steps * slab_depth * strip_lines),
        scratch_(scratch) {}

  void run() {
    for (const std::int64_t index : {0, 1}) nearby_[index] = blocks_[index];
    start_strip(0, 0);
    start_block(0);
    for (std::int64_t index = 0; index < blocks_.size(); ++index) {
      nearby_[(index + 2) % nearby_.size()] = blocks_[index + 2];
      start_block(index + 1);
      for (std::int64_t row = 0; row < block(index).m; row += strip_lines)
        multiply_strip(index, row);
    }
    epilogue_.write(block(blocks_.size() - 1).c.data, NoStep{});
  }

 private:
  const Gemm& block(std::int64_t index) const { return nearby_[index % nearby_.size()]; }

  /// Starts packing a strip of a. The row after a block's last is the next block's first.
  void start_strip(std::int64_t index, std::int64_t row) {
    if (row >= block(index).m) {
      ++index;
      row = 0;
    }
    const Gemm& own = block(index);
    const std::int64_t end = std::min(row + strip_lines, own.m);
    const float* after = end < own.m ? &own.a(end, 0) : block(index + 1).a.data;
    a_.start(Packer::Of::a, own.a, {row, end}, own.k, scratch_.strips[strips_ % 2].data(), after);
  }

  void start_block(std::int64_t index) {
    const Gemm& own = block(index);
    b_[index % 2].start(Packer::Of::b, own.b, {0, own.n}, own.k, scratch_.blocks[index % 2].data(),
                        block(index + 1).b.data);
  }

  void multiply_strip(std::int64_t index, std::int64_t row) {
    const Gemm& gemm = block(index);
    const std::int64_t steps = ceil_div(gemm.k, slab_depth);
    Packer& own = b_[index % 2];
    Packer& next = b_[(index + 1) % 2];
    while (!a_.done()) a_.pack_slab(NoStep{});
    const Slabs* a = scratch_.strips[strips_++ % 2].data();
    start_strip(index, row + strip_lines);

    const Slabs* b = scratch_.blocks[index % 2].data();
    for (std::int64_t column = 0; column < gemm.n; column += strip_lines, b += steps) {
      while (own.line() <= column) own.pack_slab(NoStep{});
      registers_.zero<0, 1, 2, 3>();
      for (std::int64_t k = 0; k < steps; ++k) {
        const Step step(registers_, a[k], b[k]);
        Packer& packer = !own.done() ? own : !a_.done() ? a_ : next;
        // During the first step, the last sums are still on their way to the cache.
        if (k == std::min<std::int64_t>(1, steps - 1) && epilogue_.has_sums()) {
          epilogue_.write(&gemm.c(row, column), step);
        } else if (!packer.done()) {
          packer.pack_slab(step);
        } else {
          step.before(0, 1);
        }
      }
      epilogue_.take(registers_, gemm, row, column);
    }
  }

  Epilogue epilogue_;
  Packer a_;
  std::array<Packer, 2> b_;
  Blocks<Gemm> blocks_;
  /// A ring of four blocks: the previous one, which the epilogue may still need, the current one
  /// and the next two.
  std::array<Gemm, 4> nearby_;
  Scratch& scratch_;
  std::int64_t strips_ = 0;
  Registers registers_;
};

}  // namespace

bool available() {
  return Registers::exist();
}

bool pays(std::int64_t m, std::int64_t n, std::int64_t k) {
  // The costs are measured cycles. The constant is that of packing the first strips, which nothing
  // overlaps.
  const auto padded = [](std::int64_t count) {
    return static_cast<double>(round_up(count, strip_lines));
  };
  const double tiles = padded(m) * padded(n) * padded(k) / 60 +
                       padded(k) * (padded(m) + padded(n)) / 4 + padded(m) * padded(n) / 8 + 4000;
  const double vectors = static_cast<double>(m * round_up(n, lanes)) * static_cast<double>(k) / 26;
  return tiles < vectors && available();
}

void multiply(const Gemm& gemm, void* scratch) {
  Pipeline(gemm, *static_cast<Scratch*>(scratch)).run();
}

}  // namespace lockstep::cpu::amx
