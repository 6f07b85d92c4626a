#pragma once

#include <cstdint>

#include <lockstep/core/random.hpp>

namespace lockstep::data {

/// A random order of the numbers below `size`, looked up in constant memory and expected time.
class Permutation {
 public:
  /// `random` chooses the order.
  Permutation(std::int64_t size, const Random& random);

  /// The number at a place, which must be below the size.
  std::int64_t operator[](std::int64_t place) const;

 private:
  std::uint64_t encipher(std::uint64_t number) const;

  std::uint64_t size_;
  std::uint64_t key_;
  unsigned bits_;
};

}  // namespace lockstep::data
