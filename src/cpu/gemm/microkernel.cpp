#include "cpu/gemm/microkernel.hpp"

#include <algorithm>
#include <array>

namespace lockstep::cpu {
namespace {

/// An Axis that is known to have no list. With a short k, looking for one costs as much as the
/// sums.
struct Strided {
  explicit Strided(const Axis& axis) : stride(axis.stride) {}
  std::int64_t operator[](std::int64_t index) const { return index * stride; }
  std::int64_t stride;
};

struct Listed {
  explicit Listed(const Axis& axis) : list(axis.list) {}
  std::int64_t operator[](std::int64_t index) const { return list[index]; }
  const std::int64_t* list;
};

/// A ReLU that passes a NaN on.
template <class T>
T relu(T value) {
  return value < 0 ? T{} : value;
}

/// The piece of c in the registers. Its loops must be unrolled for it to stay there.
template <int Rows, int Vectors>
class Sums {
 public:
  /// Multiplies the rows of `a` from `row` on by a panel.
  template <class Offsets>
  [[gnu::always_inline]] Sums(const Gemm& gemm, Offsets rows, std::int64_t row,
                              const float* panel) {
    std::array<const float*, Rows> a;
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) a[i] = gemm.a.data + rows[row + i];
    const Offsets depth(gemm.a.columns);
#pragma GCC unroll 2
    for (std::int64_t k = 0; k < gemm.k; ++k, panel += gemm.b.rows.stride) {
      for_each([&](Floats& sum, int i, int j) { sum += a[i][depth[k]] * load(panel + j); });
    }
  }

  /// Calls `visit(sum, row, column)` for each vector.
  template <class Visit>
  [[gnu::always_inline]] void for_each(const Visit& visit) {
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
      for (int j = 0; j < Vectors; ++j) visit(sums_[i][j], i, j * lanes);
    }
  }

 private:
  std::array<std::array<Floats, Vectors>, Rows> sums_{};
};

/// Computes whole vectors of c, from (row, column) on.
template <int Rows, int Vectors, class A, class C>
[[gnu::always_inline]] inline void compute_vectors(const Gemm& gemm, std::int64_t row,
                                                   std::int64_t column, const float* panel) {
  Sums<Rows, Vectors> sums(gemm, A(gemm.a.rows), row, panel);
  const C rows(gemm.c.rows);
  if (gemm.addend != nullptr) {
    const float* addend = gemm.addend + column;
    sums.for_each([&](Floats& sum, int i, int j) { sum += load(addend + rows[row + i] + j); });
  }
  if (gemm.bias != nullptr) {
    sums.for_each([&](Floats& sum, int, int j) { sum += load(gemm.bias + column + j); });
  }
  if (gemm.relu) sums.for_each([](Floats& sum, int, int) { sum = relu(sum); });
  std::array<float*, Rows> c;
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) c[i] = gemm.c.data + column + rows[row + i];
  sums.for_each([&](Floats& sum, int i, int j) { store(c[i] + j, sum); });
}

/// Computes the columns from `column` on, which are fewer than a panel's.
template <int Rows, int Vectors, class A, class C>
[[gnu::noinline]] void compute_rest(const Gemm& gemm, std::int64_t row, std::int64_t column,
                                    const float* panel) {
  const std::int64_t width = gemm.n - column;
  if constexpr (Vectors > 1) {
    if (width <= std::int64_t{Vectors - 1} * lanes)
      return compute_rest<Rows, Vectors - 1, A, C>(gemm, row, column, panel);
  }
  if (width % lanes == 0) return compute_vectors<Rows, Vectors, A, C>(gemm, row, column, panel);

  std::array<std::array<float, panel_width>, Rows> values{};
  Sums<Rows, Vectors> sums(gemm, A(gemm.a.rows), row, panel);
  sums.for_each([&](Floats& sum, int i, int j) { store(&values[i][j], sum); });
  for (int i = 0; i < Rows; ++i) {
    for (std::int64_t j = 0; j < width; ++j) {
      const std::int64_t at = gemm.c.rows[row + i] + column + j;
      float value = values[i][j];
      if (gemm.addend != nullptr) value += gemm.addend[at];
      if (gemm.bias != nullptr) value += gemm.bias[column + j];
      gemm.c.data[at] = gemm.relu ? relu(value) : value;
    }
  }
}

template <int Rows, class A, class C>
[[gnu::noinline]] void compute_panel(const Gemm& gemm, std::int64_t row, std::int64_t column,
                                     const float* panel) {
  // The prefetched lines of c arrive while the sums are computed.
  const C rows(gemm.c.rows);
  for (int i = 0; i < Rows; ++i) {
    for (std::int64_t j = column; j < column + panel_width; j += floats_per_line) {
      __builtin_prefetch(gemm.c.data + rows[row + i] + j, 1);
      if (gemm.addend != nullptr) __builtin_prefetch(gemm.addend + rows[row + i] + j);
    }
  }
  compute_vectors<Rows, register_vectors, A, C>(gemm, row, column, panel);
}

/// Computes a strip of `rows` rows. Those of `a` stay in the L1 cache while the panels pass.
template <int Rows, class A, class C>
[[gnu::always_inline]] inline void compute_strip(const Gemm& gemm, std::int64_t panel_stride,
                                                 std::span<Prefetcher> prefetchers,
                                                 std::int64_t row, std::int64_t rows) {
  if constexpr (Rows > 1) {
    if (rows < Rows)
      return compute_strip<Rows - 1, A, C>(gemm, panel_stride, prefetchers, row, rows);
  }
  const float* panel = gemm.b.data;
  for (std::int64_t column = 0; column < gemm.n; column += panel_width, panel += panel_stride) {
    for (Prefetcher& prefetcher : prefetchers) prefetcher.step();
    if (column + panel_width <= gemm.n) {
      compute_panel<Rows, A, C>(gemm, row, column, panel);
    } else {
      compute_rest<Rows, register_vectors, A, C>(gemm, row, column, panel);
    }
  }
}

template <class A, class C>
void compute(const Gemm& gemm, std::int64_t panel_stride, std::span<Prefetcher> prefetchers) {
  for (std::int64_t row = 0; row < gemm.m;) {
    // Fewer than four rows would wait for their own sums, so the last two strips share evenly.
    const std::int64_t left = gemm.m - row;
    const std::int64_t rows =
        left <= register_rows ? left : std::min<std::int64_t>(left / 2, register_rows);
    compute_strip<register_rows, A, C>(gemm, panel_stride, prefetchers, row, rows);
    row += rows;
  }
}

}  // namespace

void multiply_panels(const Gemm& gemm, std::int64_t panel_stride,
                     std::span<Prefetcher> prefetchers) {
  if (gemm.a.rows.list == nullptr)
    return compute<Strided, Strided>(gemm, panel_stride, prefetchers);
  if (gemm.c.rows.list == nullptr) return compute<Listed, Strided>(gemm, panel_stride, prefetchers);
  compute<Listed, Listed>(gemm, panel_stride, prefetchers);
}

}  // namespace lockstep::cpu
