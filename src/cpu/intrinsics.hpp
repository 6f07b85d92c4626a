// The few vector operations for which the compiler's own notation gives slow code, once for each
// instruction set. A `count` is at most `lanes`, and memory past it is never touched. `larger` and
// `smaller` return their second argument if either is a NaN.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <numbers>
#include <string_view>

#if defined(__SSE__)
// GCC 12 takes the "undefined" vectors inside its AVX-512 header for a mistake.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "cpu/simd.hpp"
#include "device/formulas/math.hpp"

namespace lockstep::cpu {

using Ints [[gnu::vector_size(lanes * sizeof(std::int32_t))]] = std::int32_t;
using Bytes [[gnu::vector_size(lanes)]] = std::uint8_t;

/// 0, 1, 2 and so on.
inline Ints lane_numbers() {
  Ints numbers{};
  for (int lane = 0; lane < lanes; ++lane) numbers[lane] = lane;
  return numbers;
}

namespace isa {

#if defined(__AVX512F__)

inline constexpr std::string_view name = "avx512";

inline __mmask16 first(int count) {
  return static_cast<__mmask16>((1U << static_cast<unsigned>(count)) - 1);
}
inline Floats load_first(const float* from, int count) {
  return _mm512_maskz_loadu_ps(first(count), from);
}
inline void store_first(float* to, Floats values, int count) {
  _mm512_mask_storeu_ps(to, first(count), values);
}
inline Ints widen(Bytes bytes) {
  return Ints(_mm512_cvtepu8_epi32(__m128i(bytes)));
}
inline Bytes narrow(Ints ints) {
  return Bytes(_mm512_cvtepi32_epi8(__m512i(ints)));
}
inline Floats square_root(Floats x) {
  return _mm512_sqrt_ps(x);
}
inline Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm512_fmadd_ps(a, b, c);
}
inline Floats larger(Floats a, Floats b) {
  return _mm512_max_ps(a, b);
}
inline Floats smaller(Floats a, Floats b) {
  return _mm512_min_ps(a, b);
}

#elif defined(__AVX2__)

inline constexpr std::string_view name = "avx2";

inline __m256i first(int count) {
  return __m256i(lane_numbers() < count);
}
inline Floats load_first(const float* from, int count) {
  return _mm256_maskload_ps(from, first(count));
}
inline void store_first(float* to, Floats values, int count) {
  _mm256_maskstore_ps(to, first(count), values);
}
inline Ints widen(Bytes bytes) {
  return Ints(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(std::bit_cast<std::int64_t>(bytes))));
}
inline Bytes narrow(Ints ints) {
  const __m128i words = _mm_packus_epi32(_mm256_castsi256_si128(__m256i(ints)),
                                         _mm256_extracti128_si256(__m256i(ints), 1));
  return std::bit_cast<Bytes>(_mm_cvtsi128_si64(_mm_packus_epi16(words, words)));
}
inline Floats square_root(Floats x) {
  return _mm256_sqrt_ps(x);
}
inline Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm256_fmadd_ps(a, b, c);
}
inline Floats larger(Floats a, Floats b) {
  return _mm256_max_ps(a, b);
}
inline Floats smaller(Floats a, Floats b) {
  return _mm256_min_ps(a, b);
}

#elif defined(__aarch64__)

inline constexpr std::string_view name = "neon";

// NEON has no masked loads or stores. These must not branch on `count`: the compiler would then
// fuse other multiplications with their additions in a part of a vector than in a whole one.
inline Floats load_first(const float* from, int count) {
  Floats values{};
  std::memcpy(&values, from, count * sizeof(float));
  return values;
}
inline void store_first(float* to, Floats values, int count) {
  std::memcpy(to, &values, count * sizeof(float));
}
inline Ints widen(Bytes bytes) {
  const uint16x8_t words = vmovl_u8(vcreate_u8(std::bit_cast<std::uint32_t>(bytes)));
  return Ints(vmovl_u16(vget_low_u16(words)));
}
inline Bytes narrow(Ints ints) {
  const uint16x4_t words = vmovn_u32(uint32x4_t(ints));
  const uint8x8_t bytes = vmovn_u16(vcombine_u16(words, words));
  return std::bit_cast<Bytes>(vget_lane_u32(vreinterpret_u32_u8(bytes), 0));
}
inline Floats square_root(Floats x) {
  return vsqrtq_f32(x);
}
inline Floats multiply_add(Floats a, Floats b, Floats c) {
  return vfmaq_f32(c, a, b);
}
// NEON's own maximum and minimum treat a NaN alike on both sides.
inline Floats larger(Floats a, Floats b) {
  return vbslq_f32(vcgtq_f32(a, b), a, b);
}
inline Floats smaller(Floats a, Floats b) {
  return vbslq_f32(vcltq_f32(a, b), a, b);
}

#else

inline constexpr std::string_view name = "generic";

inline Floats load_first(const float* from, int count) {
  Floats values{};
  std::memcpy(&values, from, count * sizeof(float));
  return values;
}
inline void store_first(float* to, Floats values, int count) {
  std::memcpy(to, &values, count * sizeof(float));
}
inline Ints widen(Bytes bytes) {
  return __builtin_convertvector(bytes, Ints);
}
inline Bytes narrow(Ints ints) {
  return __builtin_convertvector(ints, Bytes);
}
inline Floats square_root(Floats x) {
  for (int lane = 0; lane < lanes; ++lane) x[lane] = std::sqrt(x[lane]);
  return x;
}
inline Floats multiply_add(Floats a, Floats b, Floats c) {
#if defined(__FMA__) || defined(__FMA4__)
  for (int lane = 0; lane < lanes; ++lane) c[lane] = std::fma(a[lane], b[lane], c[lane]);
  return c;
#else
  return a * b + c;
#endif
}
inline Floats larger(Floats a, Floats b) {
  return a > b ? a : b;
}
inline Floats smaller(Floats a, Floats b) {
  return a < b ? a : b;
}

#endif

}  // namespace isa

/// Flushes denormals to zero on this thread, until the end of its scope. x86 is many times slower
/// on denormals, and Arm flushes them too, to get the same results.
class FlushDenormals {
 public:
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
#if defined(__SSE__)
  FlushDenormals() {
    _mm_setcsr(saved_ | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
  }
  ~FlushDenormals() {
    _mm_setcsr(saved_);
  }

 private:
  unsigned saved_ = _mm_getcsr();
#else
  FlushDenormals() {
    asm volatile("mrs %0, fpcr" : "=r"(saved_));
    set_control(saved_ | flush_to_zero);
  }
  ~FlushDenormals() {
    set_control(saved_);
  }

 private:
  /// This bit of FPCR covers both operands and results.
  static constexpr std::uint64_t flush_to_zero = 1U << 24U;

  static void set_control(std::uint64_t bits) {
    asm volatile("msr fpcr, %0" : : "r"(bits) : "memory");
  }

  std::uint64_t saved_ = 0;
#endif
};

}  // namespace lockstep::cpu

template <>
inline lockstep::cpu::Floats lockstep::formulas::square_root(cpu::Floats x) {
  return cpu::isa::square_root(x);
}

template <>
inline lockstep::cpu::Floats lockstep::formulas::multiply_add(cpu::Floats a, cpu::Floats b,
                                                              cpu::Floats c) {
  return cpu::isa::multiply_add(a, b, c);
}

template <>
inline lockstep::cpu::Floats lockstep::formulas::absolute(cpu::Floats x) {
  return cpu::Floats(cpu::Ints(x) & INT32_MAX);
}

template <>
inline lockstep::cpu::Floats lockstep::formulas::clamp(cpu::Floats x, float low, float high) {
  return cpu::isa::smaller(cpu::splat(high), cpu::isa::larger(cpu::splat(low), x));
}

namespace lockstep::cpu {

/// The exponential, within about 2 ulp. Below -87 the result is 0, and so never a denormal.
inline Floats exp(Floats x) {
  // x = n log(2) + r, with a whole n from -126 to 128, and the result is 2^(n - 1) times 2 exp(r).
  x = formulas::clamp(x, -87.5F, 89);
  // A sum this large is rounded to a whole number. Its lowest bits are the biased exponent n - 1.
  constexpr float shift = 0x1.8p23F + 126;
  const Floats shifted = x * std::numbers::log2e_v<float> + shift;
  const Floats n = shifted - shift;
  // The first part of log(2) is short enough for its product to be exact.
  const Floats r = x - n * 0x1.62e4p-1F - n * 0x1.7f7d1cp-20F;
  // A minimax fit of the relative error.
  const Floats twice_exp_r = formulas::polynomial(r, 2.0F, 1.9999994F, 0.999982953F, 0.333352745F,
                                                  0.0837959722F, 0.0165806357F);
  return Floats(Ints(shifted) << 23) * twice_exp_r;
}

}  // namespace lockstep::cpu

template <>
inline lockstep::cpu::Floats lockstep::formulas::exponential(cpu::Floats x) {
  return cpu::exp(x);
}
