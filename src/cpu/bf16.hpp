// Loads and stores of bf16 numbers, which are floats while they are in a vector.
//
// The instructions of AVX512-BF16 are in assembly and behind a test of the processor, so that one
// module serves all that have AVX-512.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/half.hpp"
#include "cpu/intrinsics.hpp"

namespace lockstep::cpu {

using Words [[gnu::vector_size(sizeof(Floats))]] = std::uint32_t;
/// The bits of as many bf16 numbers as a vector has floats.
using Halves [[gnu::vector_size(sizeof(Floats) / 2)]] = std::uint16_t;

namespace isa {

#if defined(__AVX512BW__) && defined(__AVX512VL__)

inline bool has_bf16() {
  return __builtin_cpu_supports("avx512bf16") != 0;
}
inline Halves load_first(const BFloat16* from, int count) {
  return Halves(_mm256_maskz_loadu_epi16(first(count), from));
}
inline void store_first(BFloat16* to, Halves bits, int count) {
  _mm256_mask_storeu_epi16(to, first(count), __m256i(bits));
}
inline Words widen(Halves bits) {
  return Words(_mm512_cvtepu16_epi32(__m256i(bits)));
}

#else

inline bool has_bf16() {
  return false;
}
inline Halves load_first(const BFloat16* from, int count) {
  Halves bits{};
  std::memcpy(&bits, from, count * sizeof(BFloat16));
  return bits;
}
inline void store_first(BFloat16* to, Halves bits, int count) {
  std::memcpy(static_cast<void*>(to), &bits, count * sizeof(BFloat16));
}
inline Words widen(Halves bits) {
  return __builtin_convertvector(bits, Words);
}

#endif

}  // namespace isa

/// Rounds to nearest, ties to even. Denormals may become 0.
[[gnu::always_inline]] inline Halves to_bf16(Floats values) {
#if defined(__AVX512BW__)
  if (isa::has_bf16()) [[likely]] {
    Halves bits;
    // Unless it is volatile, the compiler may move it before the test.
    asm volatile("vcvtneps2bf16 %1, %0" : "=v"(bits) : "v"(values));
    return bits;
  }
#endif
  const auto wide = Words(values);
  const Words rounded = wide + 0x7FFFU + (wide >> 16U & 1U);
  // NOLINTNEXTLINE(misc-redundant-expression): it finds the NaNs.
  return __builtin_convertvector((values != values ? wide | 0x400000U : rounded) >> 16U, Halves);
}

// These take the first `count` lanes. The others read as 0.

[[gnu::always_inline]] inline Floats load(const float* from, int count) {
  return count == lanes ? load(from) : isa::load_first(from, count);
}

[[gnu::always_inline]] inline void store(float* to, Floats values, int count) {
  count == lanes ? store(to, values) : isa::store_first(to, values, count);
}

[[gnu::always_inline]] inline Halves load_bf16(const float* from, int count) {
  return to_bf16(load(from, count));
}

[[gnu::always_inline]] inline Halves load_bf16(const BFloat16* from, int count) {
  if (count != lanes) return isa::load_first(from, count);
  Halves bits;
  std::memcpy(&bits, from, sizeof(bits));
  return bits;
}

[[gnu::always_inline]] inline Floats load(const BFloat16* from, int count = lanes) {
  return Floats(isa::widen(load_bf16(from, count)) << 16U);
}

[[gnu::always_inline]] inline void store(BFloat16* to, Halves bits, int count) {
  if (count != lanes) return isa::store_first(to, bits, count);
  std::memcpy(static_cast<void*>(to), &bits, sizeof(bits));
}

[[gnu::always_inline]] inline void store(BFloat16* to, Floats values, int count = lanes) {
  store(to, to_bf16(values), count);
}

/// Calls `body(index, count)` for the vectors that cover `size` elements.
template <class Body>
[[gnu::always_inline, gnu::flatten]] inline void for_lanes(std::int64_t size, Body body) {
  std::int64_t index = 0;
  for (; index + lanes <= size; index += lanes) body(index, lanes);
  if (index < size) body(index, static_cast<int>(size - index));
}

/// Copies `size` numbers, and converts them to the type of `to`.
template <class From, class To>
[[gnu::always_inline]] inline void copy_numbers(const From* from, std::int64_t size, To* to) {
  for_lanes(
      size, [=](std::int64_t at, int count) __attribute__((always_inline)) {
        if constexpr (std::is_same_v<To, BFloat16>) {
          store(to + at, load_bf16(from + at, count), count);
        } else {
          store(to + at, load(from + at, count), count);
        }
      });
}

}  // namespace lockstep::cpu
