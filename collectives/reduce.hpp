// The arithmetic of the collectives.
#pragma once

#include <cstddef>
#include <cstdint>

#include <lockstep/collectives/communicator.hpp>

namespace lockstep::collectives {

/// `into` and `also` may be `left` or `right`, and must not otherwise overlap them.
struct Operands {
  void* into = nullptr;
  const void* left = nullptr;
  const void* right = nullptr;
  std::int64_t count = 0;
  /// A second place for the result, which costs far less than a copy afterwards.
  void* also = into;
};

/// Combines element by element. A mean is summed, integer sums wrap, and a NaN on either side
/// survives every reduction.
void combine(const Operands& operands, DType dtype, Reduction reduction);

/// Combines `count` elements of `from` into those of `into`.
inline void reduce(void* into, const void* from, std::int64_t count, DType dtype,
                   Reduction reduction) {
  combine({into, into, from, count}, dtype, reduction);
}

/// The type in which elements are reduced. For a mean, it is one that holds the sum.
DType working_type(DType dtype, Reduction reduction);
/// Turns a sum in its working type into the mean.
void divide(Elements elements, int divisor);

/// The size of an f32 element that is packed as bf16.
constexpr std::size_t packed_bytes = 2;
/// Packs floats, and leaves them rounded as `unpack` would give them.
void pack(void* floats, void* packed, std::int64_t count);
void unpack(void* floats, const void* packed, std::int64_t count);
/// Adds in f32.
void add_packed(void* floats, const void* packed, std::int64_t count);

}  // namespace lockstep::collectives
