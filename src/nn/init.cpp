#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#include <lockstep/nn/init.hpp>

namespace lockstep::nn::init {
namespace {

// Unlike the C library's, these two have no branch, so the compiler vectorizes loops over them.

/// The logarithm of a positive, normal number. With m within a factor of √2 from 1, ln m = 2
/// atanh((m-1)/(m+1)).
float logarithm(float x) {
  constexpr std::int32_t root_of_half = 0x3F3504F3;
  const auto bits = std::bit_cast<std::int32_t>(x);
  const std::int32_t exponent = (bits - root_of_half) >> 23;
  const auto m = std::bit_cast<float>(bits - exponent * (1 << 23));
  const float s = (m - 1) / (m + 1);
  const float t = s * s;
  return static_cast<float>(exponent) * 0.69314718F +
         s * (2 + t * (2.0F / 3 + t * (2.0F / 5 + t * (2.0F / 7 + t * (2.0F / 9)))));
}

/// The cosine of 0 to 1 turns, as the Taylor series of a sine within a quarter turn from 0.
float cosine(float turns) {
  const float x = 6.2831853F * (std::abs(turns - 0.5F) - 0.25F);
  const float t = x * x;
  float sum = 1;
  for (const float divisor : {110.0F, 72.0F, 42.0F, 20.0F, 6.0F}) sum = 1 - sum * t * (1 / divisor);
  return x * sum;
}

/// `Random::normal` to within rounding, and four times as fast. Large models start with this.
void fill_normal(std::span<float> values, const Random& random, float stddev) {
  constexpr std::int64_t piece = 256;
  std::array<std::uint32_t, 2 * piece> bits{};
  std::array<float, piece> squares{};
  std::array<float, piece> cosines{};
  for (std::int64_t first = 0; first < std::ssize(values); first += piece) {
    for (std::int64_t i = 0; i < piece / 2; ++i) {
      const RandomBlock block = random.block(first / 2 + i);
      for (int word = 0; word < 4; ++word) bits[4 * i + word] = block.word[word];
    }
    for (std::int64_t i = 0; i < piece; ++i) {
      squares[i] = -2 * logarithm(1 - Random::to_uniform(bits[2 * i]));
      cosines[i] = cosine(Random::to_uniform(bits[2 * i + 1]));
    }
    for (std::int64_t i = 0; i < std::min(piece, std::ssize(values) - first); ++i) {
      values[first + i] = stddev * (std::sqrt(squares[i]) * cosines[i]);
    }
  }
}

}  // namespace

Initializer constant(float value) {
  return [value](std::span<float> values, const Random&) { std::ranges::fill(values, value); };
}

Initializer uniform(float bound) {
  return [bound](std::span<float> values, const Random& random) {
    RandomBlock block{};
    for (std::int64_t i = 0; i < std::ssize(values); ++i) {
      if (i % 4 == 0) block = random.block(i / 4);
      values[i] = (2 * Random::to_uniform(block.word[i % 4]) - 1) * bound;
    }
  };
}

Initializer normal(float stddev) {
  return [stddev](std::span<float> values, const Random& random) {
    fill_normal(values, random, stddev);
  };
}

Initializer fan_in(std::int64_t inputs) {
  return uniform(1 / std::sqrt(static_cast<float>(inputs)));
}

}  // namespace lockstep::nn::init
