// The first chore: to cut the floats of an operand into slabs of thirds.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/amx/square.hpp"
#include "cpu/amx/step.hpp"
#include "cpu/intrinsics.hpp"
#include "cpu/products/matrix.hpp"

namespace lockstep::cpu::amx {

static_assert(lanes == side);

/// Each is in the upper half of its words.
struct Thirds {
  using Words [[gnu::vector_size(sizeof(Floats))]] = std::uint32_t;
  static constexpr std::uint32_t upper = 0xFFFF0000U;

  /// Rounding the first gives the others either sign, so what a product drops has no bias.
  explicit Thirds(Floats x) : high((Words(x) + 0x8000U) & upper) {
    const Floats rest = x - Floats(high);
    middle = Words(rest) & upper;
    low = Words(rest - Floats(middle));
  }

  Words high, middle, low;
};

/// Works through an operand [lines, depth] slab by slab, one strip after the other.
class Cutter {
 public:
  enum class Of : std::uint8_t { a, b };

  /// Cuts `lines` of an operand. `after` is the start of what will be cut next, or null.
  void start(Of of, const Matrix<const float>& operand, Range lines, std::int64_t depth, Slabs* to,
             const float* after) {
    const bool of_a = of == Of::a;
    data_ = operand.data;
    line_stride_ = (of_a ? operand.rows : operand.columns).stride;
    depth_stride_ = (of_a ? operand.columns : operand.rows).stride;
    along_depth_ = depth_stride_ == 1;
    turns_ = along_depth_ != of_a;
    line_ = lines.begin;
    end_ = lines.end;
    depth_ = depth;
    to_ = to;
    after_ = after;
    for (int row = 0; row < side; ++row)
      offsets_[row] = row * (along_depth_ ? line_stride_ : depth_stride_);
  }

  /// The first line that is not through.
  std::int64_t line() const { return line_; }
  bool done() const { return line_ >= end_; }

  template <class Beats>
  [[gnu::noinline, gnu::flatten]] void cut_slab(Beats step) {
    const std::int64_t line = line_ + std::int64_t{half_} * side;
    const bool whole = line + side <= end_ && k_ + slab_depth <= depth_;
    if (!whole) pad(line);
    const Source near = whole ? source_at(line, k_) : padded(0);
    const Source far = whole ? source_at(line, k_ + side) : padded(1);
    Slab& slab = (*to_)[half_];
    advance();
    if (turns_) return cut_turned(near, far, slab, step);
#pragma GCC unroll 16
    for (int row = 0; row < side; ++row) {
      step.before(row, side);
      put(near.read(row), far.read(row), row, slab);
    }
  }

 private:
  using Offsets = std::array<std::int64_t, side>;

  /// Half of a slab, by the vectors in which it lies in memory.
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

  template <class Beats>
  static void cut_turned(Source near, Source far, Slab& slab, Beats step) {
    constexpr int rounds = 4;
    constexpr int pieces = 2 * rounds + side;
    std::array<Square, 2> squares;
#pragma GCC unroll 2
    for (int square = 0; square < 2; ++square) {
#pragma GCC unroll 16
      for (int row = 0; row < side; ++row)
        squares[square][row] = (square == 0 ? near : far).read(row);
#pragma GCC unroll 4
      for (int round = 0; round < rounds; ++round) {
        step.before(square * rounds + round, pieces);
        squares[square] = shuffled(squares[square]);
      }
    }
#pragma GCC unroll 16
    for (int row = 0; row < side; ++row) {
      step.before(2 * rounds + row, pieces);
      put(squares[0][row], squares[1][row], row, slab);
    }
  }

  static void put(Floats near, Floats far, int row, Slab& slab) {
    const Thirds first(near);
    const Thirds second(far);
    const auto pair = [](Thirds::Words a, Thirds::Words b) {
      return Floats(a >> 16U | (b & Thirds::upper));
    };
    store(slab.high.rows[row].data(), pair(first.high, second.high));
    store(slab.middle.rows[row].data(), pair(first.middle, second.middle));
    store(slab.low.rows[row].data(), pair(first.low, second.low));
  }

  std::array<Tile, 2> copies_;
  Offsets offsets_;
  const float* data_ = nullptr;
  std::int64_t line_stride_ = 0;
  std::int64_t depth_stride_ = 0;
  /// Which way the vectors lie in memory, and whether tiles need them the other way.
  bool along_depth_ = false;
  bool turns_ = false;
  std::int64_t end_ = 0;
  std::int64_t depth_ = 0;
  const float* after_ = nullptr;
  /// The next slab.
  std::int64_t line_ = 0;
  std::int64_t k_ = 0;
  int half_ = 0;
  Slabs* to_ = nullptr;
};

}  // namespace lockstep::cpu::amx
