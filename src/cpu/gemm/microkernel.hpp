// The GEMM's microkernel: its innermost loops.
//
// A piece of c stays in registers while the loop runs over k. Each step loads one row of a panel of
// b as vectors, and multiplies it by one element from each of some rows of a:
//
//                         panel of b
//                        ┌───────────┐
//                      k │ → vectors │
//              k         └───────────┘
//        ┌───────────┐   ┌───────────┐
//   a    │ → scalars │   │ registers │  register_rows x panel_width
//        └───────────┘   └───────────┘
//
// Since a is read by element, it can have any layout. Only b may need packing.
#pragma once

#include <cstdint>
#include <span>
#include <utility>

#include "cpu/gemm/gemm.hpp"
#include "cpu/simd.hpp"

namespace lockstep::cpu {

/// Prefetches a matrix a few cache lines at a time, so that it arrives during other work.
class Prefetcher {
 public:
  Prefetcher() = default;

  /// The whole matrix is requested after `steps` steps. One with no contiguous axis is not
  /// prefetched.
  Prefetcher(Matrix<const float> matrix, std::int64_t rows, std::int64_t columns,
             std::int64_t steps) {
    if (!matrix.columns.contiguous()) {
      matrix = matrix.transposed();
      std::swap(rows, columns);
    }
    if (!matrix.columns.contiguous() || rows * columns == 0) return;
    matrix_ = matrix;
    rows_ = rows;
    columns_ = columns;
    lines_per_step_ = ceil_div(rows * ceil_div(columns, floats_per_line), steps);
  }

  void step() {
    for (std::int64_t left = lines_per_step_; left > 0 && row_ < rows_;) {
      const float* row = matrix_.data + matrix_.rows[row_];
      for (; left > 0 && column_ < columns_; --left, column_ += floats_per_line) {
        __builtin_prefetch(row + column_, 0, 2);
      }
      if (column_ < columns_) return;
      column_ = 0;
      ++row_;
    }
  }

 private:
  Matrix<const float> matrix_;
  std::int64_t rows_ = 0;
  std::int64_t columns_ = 0;
  std::int64_t lines_per_step_ = 0;
  std::int64_t row_ = 0;
  std::int64_t column_ = 0;
};

/// The sums take 24 of AVX-512's 32 registers, and else 12 of 16.
inline constexpr int register_rows = 6;
inline constexpr int register_vectors = lanes == 16 ? 4 : 2;
inline constexpr std::int64_t panel_width = std::int64_t{register_vectors} * lanes;

/// Computes a GEMM without packing or blocking for caches. The rows of `b` are strided, and its
/// columns contiguous within a panel and readable up to a whole vector. Panels start `panel_stride`
/// apart; by default, `b` is an ordinary matrix. The prefetchers take a step with each piece of
/// `c`.
void multiply_panels(const Gemm& gemm, std::int64_t panel_stride = panel_width,
                     std::span<Prefetcher> prefetchers = {});

/// How many pieces `multiply_panels` makes.
inline std::int64_t pieces_of(const Gemm& gemm) {
  return ceil_div(gemm.m, register_rows) * ceil_div(gemm.n, panel_width);
}

}  // namespace lockstep::cpu
