// A block of b stays in the second cache as slabs, while the strips of a pass it. Each step also
// does one chore: it writes the last piece of c, or cuts a slab of the next strip or the next
// block.
#include "cpu/amx/matmul.hpp"

#include <algorithm>
#include <array>

#include "cpu/amx/cutter.hpp"
#include "cpu/amx/writer.hpp"
#include "cpu/products/blocks.hpp"

namespace lockstep::cpu::amx {
namespace {

constexpr std::int64_t block_depth = 256;
constexpr std::int64_t block_steps = 64;

/// Two of each: one is read while the other is cut.
struct Scratch {
  std::array<std::array<Slabs, block_depth / slab_depth>, 2> strips;
  std::array<std::array<Slabs, block_steps>, 2> blocks;
};
static_assert(strip_lines == piece_side);
static_assert(sizeof(Scratch) <= multiply_scratch_bytes);

class Pipeline {
 public:
  Pipeline(const Product& product, Scratch& scratch)
      : blocks_(product, {slab_depth, strip_lines}, block_depth,
                block_steps * slab_depth * strip_lines),
        scratch_(scratch) {}

  void run() {
    for (const std::int64_t index : {0, 1}) near_[index] = blocks_[index];
    start_strip(0, 0);
    start_block(0);
    for (std::int64_t index = 0; index < blocks_.size(); ++index) {
      near_[(index + 2) % near_.size()] = blocks_[index + 2];
      start_block(index + 1);
      for (std::int64_t row = 0; row < block(index).m; row += strip_lines)
        multiply_strip(index, row);
    }
    writer_.write(block(blocks_.size() - 1).c.data, NoStep{});
  }

 private:
  const Product& block(std::int64_t index) const { return near_[index % near_.size()]; }

  /// Past a block's last row lies the next block's first.
  void start_strip(std::int64_t index, std::int64_t row) {
    if (row >= block(index).m) {
      ++index;
      row = 0;
    }
    const Product& own = block(index);
    const std::int64_t end = std::min(row + strip_lines, own.m);
    const float* after = end < own.m ? &own.a(end, 0) : block(index + 1).a.data;
    a_.start(Cutter::Of::a, own.a, {row, end}, own.k, scratch_.strips[strips_ % 2].data(), after);
  }

  void start_block(std::int64_t index) {
    const Product& own = block(index);
    b_[index % 2].start(Cutter::Of::b, own.b, {0, own.n}, own.k, scratch_.blocks[index % 2].data(),
                        block(index + 1).b.data);
  }

  void multiply_strip(std::int64_t index, std::int64_t row) {
    const Product& product = block(index);
    const std::int64_t steps = ceil_div(product.k, slab_depth);
    Cutter& own = b_[index % 2];
    Cutter& next = b_[(index + 1) % 2];
    while (!a_.done()) a_.cut_slab(NoStep{});
    const Slabs* a = scratch_.strips[strips_++ % 2].data();
    start_strip(index, row + strip_lines);

    const Slabs* b = scratch_.blocks[index % 2].data();
    for (std::int64_t column = 0; column < product.n; column += strip_lines, b += steps) {
      while (own.line() <= column) own.cut_slab(NoStep{});
      registers_.zero<0, 1, 2, 3>();
      for (std::int64_t k = 0; k < steps; ++k) {
        const Step step(registers_, a[k], b[k]);
        Cutter& cutter = !own.done() ? own : !a_.done() ? a_ : next;
        // During the first step, the last sums are still on their way to the cache.
        if (k == std::min<std::int64_t>(1, steps - 1) && writer_.has_sums()) {
          writer_.write(&product.c(row, column), step);
        } else if (!cutter.done()) {
          cutter.cut_slab(step);
        } else {
          step.before(0, 1);
        }
      }
      writer_.take(registers_, product, row, column);
    }
  }

  Writer writer_;
  Cutter a_;
  std::array<Cutter, 2> b_;
  Blocks blocks_;
  /// From the last block, which the writer may still need, to the one after the next.
  std::array<Product, 4> near_;
  Scratch& scratch_;
  std::int64_t strips_ = 0;
  Registers registers_;
};

}  // namespace

bool available() {
  return Registers::exist();
}

bool pays(std::int64_t m, std::int64_t n, std::int64_t k) {
  // In cycles, as measured. Starting costs as much as the first strips.
  const auto padded = [](std::int64_t count) {
    return static_cast<double>(round_up(count, strip_lines));
  };
  const double tiles = padded(m) * padded(n) * padded(k) / 60 +
                       padded(k) * (padded(m) + padded(n)) / 4 + padded(m) * padded(n) / 8 + 4000;
  const double vectors = static_cast<double>(m * round_up(n, lanes)) * static_cast<double>(k) / 26;
  return tiles < vectors && available();
}

void multiply(const Product& product, void* scratch) {
  Pipeline(product, *static_cast<Scratch*>(scratch)).run();
}

}  // namespace lockstep::cpu::amx
