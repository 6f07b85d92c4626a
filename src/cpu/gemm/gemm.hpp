// The GEMM (general matrix multiplication) under every linear layer and convolution.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cpu/gemm/matrix.hpp"

namespace lockstep::cpu {

class Threads;

/// c [m, n] = a [m, k] times b [k, n], then plus `addend`, plus `bias`, and through ReLU.
template <class In, class Out, class Addend>
struct GemmOf {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  /// Both axes of `a` are strided, or both are lists of offsets.
  View<In> a;
  View<In> b;
  /// The columns of `c` are contiguous. Its rows may be a list of offsets if those of `a` are.
  View<Out> c;
  /// The addend is null, or a matrix of the layout and type of `c`. It may be `c` itself.
  Addend addend = nullptr;
  /// The bias is null, or has n elements.
  const float* bias = nullptr;
  bool relu = false;

  /// The GEMM that computes these rows and columns of `c`.
  GemmOf part(Range rows, Range columns) const {
    GemmOf part = *this;
    part.m = rows.size();
    part.n = columns.size();
    part.a = a.from(rows.begin, 0);
    part.b = b.from(0, columns.begin);
    part.c = c.from(rows.begin, columns.begin);
    if (addend != nullptr) part.addend += part.c.data - c.data;
    if (bias != nullptr) part.bias += columns.begin;
    return part;
  }

  /// The GEMM that computes up to `count` rows from `row` on.
  GemmOf band(std::int64_t row, std::int64_t count) const {
    return part({row, std::min(row + count, m)}, {0, n});
  }
};

using Gemm = GemmOf<const float*, float*, const float*>;

/// If any of its matrices is bf16, a and b are rounded to bf16, and the sums are floats. Each of
/// them then has a contiguous axis, or else `a` has lists and is paired (pairs.hpp).
using MixedGemm = GemmOf<ConstReals, Reals, ConstReals>;

/// Its a and b are paired.
using PairGemm = GemmOf<const BFloat16*, Reals, ConstReals>;

/// The scratch memory that each thread of `multiply` needs, whatever the sizes.
inline constexpr std::size_t gemm_scratch_bytes = std::size_t{1152} * 1024;

/// Computes a GEMM on the calling thread. `scratch` is aligned to 64 bytes.
void multiply(const MixedGemm& gemm, void* scratch);

/// Gives each thread a rectangle of `c`. The result does not depend on the thread count.
void multiply(const MixedGemm& gemm, void* scratch, Threads threads);

/// Like `multiply` on the calling thread, but never on AMX.
void multiply_on_vectors(const Gemm& gemm, void* scratch);

/// Like `multiply` on the calling thread, but in bf16 whatever the types.
void multiply_in_bf16(const MixedGemm& gemm, void* memory);

/// Writes `c` from a product that has been computed elsewhere, with the addend, bias and ReLU.
void finish(const MixedGemm& gemm, Matrix<const float> product);

/// Cuts `count` items into `parts` shares at multiples of `unit`.
inline Range share_in_units(std::int64_t count, std::int64_t unit, std::int64_t part,
                            std::int64_t parts) {
  const Range units = share_of(ceil_div(count, unit), part, parts);
  return {std::min(units.begin * unit, count), std::min(units.end * unit, count)};
}

/// Cache blocking divides a GEMM into blocks whose part of b fits a cache. Each block adds to the
/// result of the one above it.
///
///              layers of k                      n
///            ┌──────┬──────┐           ┌───────┬───────┐
///            │      │      │           │   0   │   2   │
///   m        │      │      │  times  k ├───────┼───────┤
///            │      │      │           │   1   │   3   │
///            └──────┴──────┘           └───────┴───────┘
template <class G>
class Blocks {
 public:
  /// Blocks start at multiples of these.
  struct Units {
    std::int64_t depth, width;
  };

  /// A block is at most `depth` deep, and has at most `elements` of b, padded to whole units.
  Blocks(const G& gemm, Units units, std::int64_t depth, std::int64_t elements)
      : gemm_(gemm),
        units_(units),
        // An empty sum still has its zeros to write.
        layers_(std::max<std::int64_t>(ceil_div(gemm.k, depth), 1)) {
    const std::int64_t deepest =
        round_up(std::max<std::int64_t>(ceil_div(gemm.k, layers_), 1), units.depth);
    across_ = ceil_div(gemm.n, elements / deepest / units.width * units.width);
  }

  std::int64_t size() const { return layers_ * across_; }

  /// The block with that index, or an empty GEMM past the last block.
  G operator[](std::int64_t index) const {
    if (index >= size()) return {};
    const std::int64_t layer = index % layers_;
    const Range depth = share_in_units(gemm_.k, units_.depth, layer, layers_);
    G block =
        gemm_.part({0, gemm_.m}, share_in_units(gemm_.n, units_.width, index / layers_, across_));
    block.k = depth.size();
    block.a = block.a.from(0, depth.begin);
    block.b = block.b.from(depth.begin, 0);
    if (layer > 0) block.addend = block.c.data;
    if (layer < layers_ - 1) {
      block.bias = nullptr;
      block.relu = false;
    }
    return block;
  }

 private:
  const G& gemm_;
  Units units_;
  std::int64_t layers_;
  std::int64_t across_;
};

}  // namespace lockstep::cpu
