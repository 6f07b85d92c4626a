// A Feistel network is a keyed bijection on numbers of `bits_` bits: each round adds a hash of one
// half of the bits to the other half, which can be undone. Applying it until the result is below
// the size ("cycle walking") makes a bijection on any range.
//
// Saved positions depend on these orders. Changing them changes what a resumed run trains on.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <vector>

#include <lockstep/core/random.hpp>

namespace lockstep::data {

/// A random order of the numbers below `size`, looked up in constant memory and expected time.
class Permutation {
 public:
  Permutation(std::int64_t size, const Random& random)
      : size_(static_cast<std::uint64_t>(size)),
        key_(std::bit_cast<std::array<std::uint64_t, 2>>(random.block(0))[0]),
        bits_(std::max(least_bits, static_cast<unsigned>(std::bit_width(size_ - 1)))) {}

  /// The number at an index, which must be below the size.
  std::int64_t operator[](std::int64_t index) const {
    std::uint64_t number = encipher(static_cast<std::uint64_t>(index));
    while (number >= size_) number = encipher(number);
    return static_cast<std::int64_t>(number);
  }

  /// A sample without replacement: the first `count` numbers, sorted.
  std::vector<std::int64_t> sample(std::int64_t count) const {
    std::vector<std::int64_t> numbers(count);
    for (std::int64_t i = 0; i < count; ++i) numbers[i] = (*this)[i];
    std::ranges::sort(numbers);
    return numbers;
  }

 private:
  static constexpr std::uint64_t rounds = 8;
  /// Narrower halves mix poorly. Tiny sets walk further instead.
  static constexpr unsigned least_bits = 6;

  /// SplitMix64, keyed by the order and the round.
  std::uint64_t hash(std::uint64_t half, std::uint64_t round) const {
    std::uint64_t bits = key_ + (half * rounds + round) * 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 30U) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27U) * 0x94D049BB133111EB;
    return bits ^ bits >> 31U;
  }

  std::uint64_t encipher(std::uint64_t number) const {
    const unsigned low_bits = bits_ / 2;
    const std::uint64_t low_mask = (std::uint64_t{1} << low_bits) - 1;
    const std::uint64_t high_mask = (std::uint64_t{1} << (bits_ - low_bits)) - 1;
    std::uint64_t low = number & low_mask;
    std::uint64_t high = number >> low_bits;
    // With exclusive or in place of addition, only even permutations would come out.
    for (std::uint64_t round = 0; round < rounds; round += 2) {
      low = (low + hash(high, round)) & low_mask;
      high = (high + hash(low, round + 1)) & high_mask;
    }
    return high << low_bits | low;
  }

  std::uint64_t size_;
  std::uint64_t key_;
  unsigned bits_;
};

}  // namespace lockstep::data
