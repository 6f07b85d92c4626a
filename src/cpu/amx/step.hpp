// A float has 24 significant bits and a bf16 has 8, so a float is exactly the sum of three bf16
// parts. Of the nine products of two floats' parts, three are too small to show in fp32. The other
// six are exact, and AMX adds them up in fp32:
//
//                  b: high  middle  low
//      a: high          x      x     x
//         middle        x      x
//         low           x
#pragma once

#include <array>

#include "cpu/amx/registers.hpp"

namespace lockstep::cpu::amx {

/// A line is a row of `a` or a column of `b`. A word pairs the depths k and k + 16 of one line.
inline constexpr int slab_depth = 2 * side;

/// 16 lines at 32 depths. A tile of `a` has a row for each line, and one of `b` a column.
struct Slab {
  Tile high, middle, low;
};

/// A strip is as many lines as one step takes.
inline constexpr int strip_lines = 2 * side;
using Slabs = std::array<Slab, 2>;

/// The 32 x 32 elements of c that registers 0 to 3 hold.
using Sums = std::array<std::array<Tile, 2>, 2>;

/// Multiplies two pairs of slabs and adds the result to the accumulators. The vector units are idle
/// meanwhile, but the processor looks only a few tile instructions ahead. So a step is issued in 12
/// stages, and vector work that interleaves itself with the stages is free.
class Step {
 public:
  Step(const Registers& registers, const Slabs& a, const Slabs& b)
      : registers_(registers), a_(a), b_(b) {}

  /// Issues the stages that precede piece number `piece` of the caller's work. In an unrolled loop,
  /// only their instructions remain.
  [[gnu::always_inline]] void before(int piece, int pieces) const {
    const int end = (piece + 1) * stages / pieces;
#pragma GCC unroll 12
    for (int stage = piece * stages / pieces; stage < end; ++stage) issue(stage);
  }

 private:
  static constexpr int stages = 12;

  /// Each of the six products shares an operand with the one before, and loads only the other.
  [[gnu::always_inline]] void issue(int stage) const {
    if (stage == 0) {
      registers_.load<6>(b_[0].low);
      registers_.load<7>(b_[1].low);
    }
    const int half = stage % 2;
    switch (stage / 2) {
      case 1:
        return with_b(half, b_[half].middle);
      case 2:
        return with_a(half, a_[half].middle);
      case 3:
        return with_b(half, b_[half].high);
      case 4:
        return with_a(half, a_[half].low);
      default:
        return with_a(half, a_[half].high);
    }
  }

  [[gnu::always_inline]] void with_a(int half, const Tile& tile) const {
    half == 0 ? with<4, 0, 1>(tile) : with<5, 2, 3>(tile);
  }
  [[gnu::always_inline]] void with_b(int half, const Tile& tile) const {
    half == 0 ? with<6, 0, 2>(tile) : with<7, 1, 3>(tile);
  }
  /// Loads a register, and adds to the two sums that it has a part in.
  template <int Operand, int... Sum>
  [[gnu::always_inline]] void with(const Tile& tile) const {
    registers_.load<Operand>(tile);
    (registers_.multiply_add<Sum, 4 + Sum / 2, 6 + Sum % 2>(), ...);
  }

  const Registers& registers_;
  const Slabs& a_;
  const Slabs& b_;
};

/// Takes the place of a Step for vector work that has no tile instructions to overlap with.
struct NoStep {
  void before(int /*piece*/, int /*pieces*/) const {}
};

}  // namespace lockstep::cpu::amx
