// Stands in for the real header: AVX-512's vectors on any processor.
#pragma once

#include <cstring>

namespace lockstep::cpu {

inline constexpr int lanes = 16;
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
