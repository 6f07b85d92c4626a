// Packs a GEMM's fp32 operand into slabs of bf16 tiles, which are AMX's input. step.hpp explains
// the split into three parts.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "cpu/amx/step.hpp"
#include "cpu/bf16.hpp"
#include "cpu/gemm/matrix.hpp"

namespace lockstep::cpu::amx {

static_assert(lanes == side);

/// A matrix [lanes, lanes] that is transposed in registers.
using RegisterMatrix = std::array<Floats, lanes>;

/// Interleaves the lanes of `a` and `b`, from lane `First` on.
template <int First, int... I>
Floats zip(Floats a, Floats b, std::integer_sequence<int, I...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (First + I / 2 + I % 2 * lanes)...);
}

/// Rotates the bits of each element's index by one. After log2(lanes) rounds, its row and its
/// column have swapped.
[[gnu::always_inline]] inline RegisterMatrix shuffled(const RegisterMatrix& matrix) {
  constexpr std::make_integer_sequence<int, lanes> each;
  RegisterMatrix next;
#pragma GCC unroll 8
  for (int i = 0; i < lanes; i += 2) {
    next[i] = zip<0>(matrix[i / 2], matrix[(i + lanes) / 2], each);
    next[i + 1] = zip<lanes / 2>(matrix[i / 2], matrix[(i + lanes) / 2], each);
  }
  return next;
}

/// Floats split into three bf16 parts. Each part lies in the upper half of its 32-bit word.
struct Bf16Parts {
  static constexpr std::uint32_t upper = 0xFFFF0000U;

  /// Rounding the high part gives the other two either sign, so the terms that are dropped have no
  /// bias.
  explicit Bf16Parts(Floats x) : high((Words(x) + 0x8000U) & upper) {
    const Floats rest = x - Floats(high);
    middle = Words(rest) & upper;
    low = Words(rest - Floats(middle));
  }

  Words high, middle, low;
};

/// Works through an operand [lines, depth] slab by slab, one strip after the other.
class Packer {
 public:
  enum class Of : std::uint8_t { a, b };

  /// Starts on `lines` of an operand. `after` is the first element of what will be packed next, or
  /// null.
  void start(Of of, const Matrix<const float>& operand, Range lines, std::int64_t depth, Slabs* to,
             const float* after) {
    const bool of_a = of == Of::a;
    data_ = operand.data;
    line_stride_ = (of_a ? operand.rows : operand.columns).stride;
    depth_stride_ = (of_a ? operand.columns : operand.rows).stride;
    along_depth_ = depth_stride_ == 1;
    transposes_ = along_depth_ != of_a;
    line_ = lines.begin;
    end_ = lines.end;
    depth_ = depth;
    to_ = to;
    after_ = after;
    for (int row = 0; row < side; ++row)
      offsets_[row] = row * (along_depth_ ? line_stride_ : depth_stride_);
  }

  /// The first line that is not yet fully packed.
  std::int64_t line() const { return line_; }
  bool done() const { return line_ >= end_; }

  template <class Overlapped>
  [[gnu::noinline, gnu::flatten]] void pack_slab(Overlapped step) {
    const std::int64_t line = line_ + std::int64_t{half_} * side;
    const bool whole = line + side <= end_ && k_ + slab_depth <= depth_;
    if (!whole) pad(line);
    const Source near = whole ? source_at(line, k_) : padded(0);
    const Source far = whole ? source_at(line, k_ + side) : padded(1);
    Slab& slab = (*to_)[half_];
    advance();
    if (transposes_) return pack_transposed(near, far, slab, step);
#pragma GCC unroll 16
    for (int row = 0; row < side; ++row) {
      step.before(row, side);
      put(near.read(row), far.read(row), row, slab);
    }
  }

 private:
  using Offsets = std::array<std::int64_t, side>;

  /// Reads the floats of half a slab, a contiguous vector at a time.
  struct Source {
    Floats read(int row) const {
      __builtin_prefetch(coming + offsets[row], 0, 2);
      return load(first + offsets[row]);
    }

    const float* first;
    const std::int64_t* offsets;
    /// The same place in the next strip.
    const float* coming;
  };

  const float* at(std::int64_t line, std::int64_t k) const {
    return data_ + line * line_stride_ + k * depth_stride_;
  }

  Source source_at(std::int64_t line, std::int64_t k) const {
    const float* first = at(line, k);
    const float* next = line_ + strip_lines < end_ ? at(line_ + strip_lines, 0) : after_;
    return {first, offsets_.data(), next != nullptr ? next + (first - at(line_, 0)) : first};
  }

  /// Copies a slab, with zeros beyond the operand's edges.
  [[gnu::noinline]] void pad(std::int64_t line) {
    const auto up_to_side = [](std::int64_t count) {
      return static_cast<int>(std::clamp<std::int64_t>(count, 0, side));
    };
    for (int half = 0; half < 2; ++half) {
      const std::int64_t k = k_ + std::int64_t{half} * side;
      const int lines = up_to_side(end_ - line);
      const int depth = up_to_side(depth_ - k);
      for (int row = 0; row < side; ++row) {
        Floats values{};
        if (along_depth_ && row < lines && depth > 0)
          values = isa::load_first(at(line + row, k), depth);
        if (!along_depth_ && row < depth && lines > 0)
          values = isa::load_first(at(line, k + row), lines);
        store(copies_[half].rows[row].data(), values);
      }
    }
  }

  Source padded(int half) const {
    static constexpr Offsets rows = [] {
      Offsets offsets{};
      for (std::int64_t row = 0; row < side; ++row) offsets[row] = row * side;
      return offsets;
    }();
    const float* first = copies_[half].rows[0].data();
    return {first, rows.data(), first};
  }

  void advance() {
    half_ = 1 - half_;
    if (half_ == 1) return;
    ++to_;
    k_ += slab_depth;
    if (k_ < depth_) return;
    k_ = 0;
    line_ += strip_lines;
  }

  template <class Overlapped>
  static void pack_transposed(Source near, Source far, Slab& slab, Overlapped step) {
    constexpr int rounds = 4;
    constexpr int pieces = 2 * rounds + side;
    std::array<RegisterMatrix, 2> matrices;
#pragma GCC unroll 2
    for (int matrix = 0; matrix < 2; ++matrix) {
#pragma GCC unroll 16
      for (int row = 0; row < side; ++row)
        matrices[matrix][row] = (matrix == 0 ? near : far).read(row);
#pragma GCC unroll 4
      for (int round = 0; round < rounds; ++round) {
        step.before(matrix * rounds + round, pieces);
        matrices[matrix] = shuffled(matrices[matrix]);
      }
    }
#pragma GCC unroll 16
    for (int row = 0; row < side; ++row) {
      step.before(2 * rounds + row, pieces);
      put(matrices[0][row], matrices[1][row], row, slab);
    }
  }

  static void put(Floats near, Floats far, int row, Slab& slab) {
    const Bf16Parts first(near);
    const Bf16Parts second(far);
    const auto pair = [](Words a, Words b) { return Floats(a >> 16U | (b & Bf16Parts::upper)); };
    store(slab.high.rows[row].data(), pair(first.high, second.high));
    store(slab.middle.rows[row].data(), pair(first.middle, second.middle));
    store(slab.low.rows[row].data(), pair(first.low, second.low));
  }

  std::array<Tile, 2> copies_;
  Offsets offsets_;
  const float* data_ = nullptr;
  std::int64_t line_stride_ = 0;
  std::int64_t depth_stride_ = 0;
  /// Whether the operand is contiguous along k, and whether packing must transpose it.
  bool along_depth_ = false;
  bool transposes_ = false;
  std::int64_t end_ = 0;
  std::int64_t depth_ = 0;
  const float* after_ = nullptr;
  /// The position of the next slab to pack.
  std::int64_t line_ = 0;
  std::int64_t k_ = 0;
  int half_ = 0;
  Slabs* to_ = nullptr;
};

}  // namespace lockstep::cpu::amx
