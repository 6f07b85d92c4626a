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

#include "cpu/bf16.hpp"
#include "cpu/gemm/gemm.hpp"

namespace lockstep::cpu {

/// Prefetches a matrix a few cache lines at a time, so that it arrives during other work.
class Prefetcher {
 public:
  Prefetcher() = default;

  /// The whole matrix is requested after `steps` steps. One with no contiguous axis is not
  /// prefetched.
  Prefetcher(View<ConstReals> matrix, std::int64_t rows, std::int64_t columns, std::int64_t steps) {
    if (!matrix.columns.contiguous()) {
      matrix = matrix.transposed();
      std::swap(rows, columns);
    }
    if (!matrix.columns.contiguous() || rows * columns == 0) return;
    matrix_ = matrix;
    rows_ = rows;
    row_bytes_ = columns * matrix.data.element_bytes();
    lines_per_step_ = ceil_div(rows * ceil_div(row_bytes_, line_bytes), steps);
  }

  void step(std::int64_t count = 1) {
    for (std::int64_t left = count * lines_per_step_; left > 0 && row_ < rows_;) {
      const std::byte* row = (matrix_.data + matrix_.rows[row_]).as<std::byte>();
      for (; left > 0 && byte_ < row_bytes_; --left, byte_ += line_bytes) {
        __builtin_prefetch(row + byte_, 0, 2);
      }
      if (byte_ < row_bytes_) return;
      byte_ = 0;
      ++row_;
    }
  }

 private:
  static constexpr std::int64_t line_bytes = floats_per_line * sizeof(float);

  View<ConstReals> matrix_;
  std::int64_t rows_ = 0;
  std::int64_t row_bytes_ = 0;
  std::int64_t lines_per_step_ = 0;
  std::int64_t row_ = 0;
  std::int64_t byte_ = 0;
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

/// The same in bf16, on the fastest unit that the processor has.
void multiply_panels(const PairGemm& gemm, std::int64_t panel_stride = 2 * panel_width,
                     std::span<Prefetcher> prefetchers = {});

/// The same on any processor, slowly. It checks AMX, and lets bf16 be tested everywhere.
void emulate_pairs(const PairGemm& gemm, std::int64_t panel_stride);

/// Writes `count` elements of `c` from their sums, with the addend, bias and ReLU.
template <class In>
void finish(const GemmOf<In, Reals, ConstReals>& gemm, std::int64_t row, std::int64_t column,
            Floats sums, int count) {
  gemm.c.data.visit([&]<class T>(T* c) {
    const std::int64_t at = gemm.c.rows[row] + column;
    if (gemm.addend != nullptr) sums += load(gemm.addend.template as<T>() + at, count);
    if (gemm.bias != nullptr) sums += load(gemm.bias + column, count);
    store(c + at, gemm.relu ? isa::larger(Floats{}, sums) : sums, count);
  });
}

/// How many pieces `multiply_panels` makes.
template <class G>
std::int64_t pieces_of(const G& gemm) {
  return ceil_div(gemm.m, register_rows) * ceil_div(gemm.n, panel_width);
}

}  // namespace lockstep::cpu
