// The widest vector of floats that the build's -march has. Arithmetic on it is the compiler's.
#pragma once

#include <cstring>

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

}  // namespace lockstep::cpu
