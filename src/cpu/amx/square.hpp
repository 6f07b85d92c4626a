// As many vectors as each has lanes, to be transposed in the registers.
#pragma once

#include <array>
#include <utility>

#include "cpu/simd.hpp"

namespace lockstep::cpu::amx {

using Square = std::array<Floats, lanes>;

/// Takes turns between the lanes of `a` and `b`, from lane `First` on.
template <int First, int... I>
Floats zip(Floats a, Floats b, std::integer_sequence<int, I...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (First + I / 2 + I % 2 * lanes)...);
}

/// Rotates the bits of each element's index by one. After log2(lanes) rounds, its row and its
/// column have swapped.
[[gnu::always_inline]] inline Square shuffled(const Square& square) {
  constexpr std::make_integer_sequence<int, lanes> each;
  Square next;
#pragma GCC unroll 8
  for (int i = 0; i < lanes; i += 2) {
    next[i] = zip<0>(square[i / 2], square[(i + lanes) / 2], each);
    next[i + 1] = zip<lanes / 2>(square[i / 2], square[(i + lanes) / 2], each);
  }
  return next;
}

}  // namespace lockstep::cpu::amx
