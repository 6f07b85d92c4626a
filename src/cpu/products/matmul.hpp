// The matrix product under every linear layer and convolution.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/products/matrix.hpp"

namespace lockstep::cpu {

class Threads;

/// c [m, n] = a [m, k] times b [k, n], then plus `addend`, plus `bias`, and through ReLU.
struct Product {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  /// Both of its axes are strided, or both listed.
  Matrix<const float> a;
  Matrix<const float> b;
  /// Its columns are contiguous. Its rows may be listed if those of `a` are.
  Matrix<float> c;
  /// Null, or a matrix with the offsets of `c`. It may be `c`.
  const float* addend = nullptr;
  /// Null, or [n].
  const float* bias = nullptr;
  bool relu = false;

  /// The product that makes these rows and columns of `c`.
  Product part(Range rows, Range columns) const;
};

/// The scratch memory that each thread of `multiply` needs, whatever the sizes.
inline constexpr std::size_t multiply_scratch_bytes = std::size_t{896} * 1024;

/// Computes a product on the calling thread. `scratch` is aligned to 64 bytes.
void multiply(const Product& product, void* scratch);

/// Gives each thread a rectangle of `c`. The result does not depend on the thread count.
void multiply(const Product& product, void* scratch, Threads threads);

}  // namespace lockstep::cpu
