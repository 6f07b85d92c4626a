// A Feistel network is a keyed bijection on numbers of `bits_` bits: each round adds a hash of one
// half of the bits to the other half, which can be undone. Applying it until the result is below
// the size ("cycle walking") makes a bijection on any range.
//
// Saved positions depend on these orders. Changing them changes what a resumed run trains on.
#include "data/sampling/permutation.hpp"

#include <algorithm>
#include <array>
#include <bit>

namespace lockstep::data {
namespace {

constexpr std::uint64_t rounds = 8;
/// Narrower halves mix poorly. Tiny sets walk further instead.
constexpr unsigned least_bits = 6;

/// SplitMix64's output function.
constexpr std::uint64_t mix(std::uint64_t bits) {
  bits = (bits ^ bits >> 30U) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27U) * 0x94D049BB133111EB;
  return bits ^ bits >> 31U;
}

constexpr std::uint64_t lowest(unsigned bits, std::uint64_t number) {
  return number & ((std::uint64_t{1} << bits) - 1);
}

}  // namespace

Permutation::Permutation(std::int64_t size, const Random& random)
    : size_(static_cast<std::uint64_t>(size)),
      key_(std::bit_cast<std::array<std::uint64_t, 2>>(random.block(0))[0]),
      bits_(std::max(least_bits, static_cast<unsigned>(std::bit_width(size_ - 1)))) {}

std::int64_t Permutation::operator[](std::int64_t place) const {
  std::uint64_t number = encipher(static_cast<std::uint64_t>(place));
  while (number >= size_) number = encipher(number);
  return static_cast<std::int64_t>(number);
}

std::uint64_t Permutation::encipher(std::uint64_t number) const {
  const auto hash = [this](std::uint64_t half, std::uint64_t round) {
    return mix(key_ + (half * rounds + round) * 0x9E3779B97F4A7C15);
  };
  const unsigned low_bits = bits_ / 2;
  std::uint64_t low = lowest(low_bits, number);
  std::uint64_t high = number >> low_bits;
  // With exclusive or in place of addition, only even permutations would come out.
  for (std::uint64_t round = 0; round < rounds; round += 2) {
    low = lowest(low_bits, low + hash(high, round));
    high = lowest(bits_ - low_bits, high + hash(low, round + 1));
  }
  return high << low_bits | low;
}

}  // namespace lockstep::data
