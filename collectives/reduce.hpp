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

/// The type in which elements are reduced. For a mean, it is one that holds the sum.
DType working_type(DType dtype, Reduction reduction);
/// Turns a sum in its working type into the mean.
void divide(Elements elements, int divisor);

/// The size of an f32 element that is compressed to bf16.
constexpr std::size_t compressed_bytes = 2;
/// Compresses floats, and leaves the originals rounded as `decompress` would give them.
void compress(void* floats, void* compressed, std::int64_t count);
void decompress(void* floats, const void* compressed, std::int64_t count);
/// Adds compressed elements to floats, in f32.
void add_compressed(void* floats, const void* compressed, std::int64_t count);

}  // namespace lockstep::collectives
