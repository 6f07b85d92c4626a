// The widest vector of floats that the build's -march has. Arithmetic on it is the compiler's.
#pragma once

#include <cstring>
#include <utility>

#include "cpu/lanes.hpp"

namespace lockstep::cpu {

using Floats [[gnu::vector_size(lanes * sizeof(float))]] = float;

inline Floats splat(float value) {
  return value - Floats{};
}

inline Floats load(const float* from) {
  Floats values;
  std::memcpy(&values, from, sizeof(values));
  return values;
}

inline void store(float* to, Floats values) {
  std::memcpy(to, &values, sizeof(values));
}

/// Calls `body(i)` for each i below `Count`. An array of vectors that only such loops index stays
/// in registers. The compiler unrolls a `for` too late for that. The caller must be flattened.
template <int Count, class Body>
void unrolled(const Body& body) {
  [&]<int... I>(std::integer_sequence<int, I...>) {
    (body(I), ...);
  }
  (std::make_integer_sequence<int, Count>{});
}

}  // namespace lockstep::cpu
