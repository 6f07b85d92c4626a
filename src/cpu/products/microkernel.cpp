#include "cpu/products/microkernel.hpp"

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

/// Keeps NaN.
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
  [[gnu::always_inline]] Sums(const Product& product, Offsets rows, std::int64_t row,
                              const float* panel) {
    std::array<const float*, Rows> a;
#pragma GCC unroll 8
    for (int i = 0; i < Rows; ++i) a[i] = product.a.data + rows[row + i];
    const Offsets depth(product.a.columns);
#pragma GCC unroll 2
    for (std::int64_t k = 0; k < product.k; ++k, panel += product.b.rows.stride) {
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
[[gnu::always_inline]] inline void compute_vectors(const Product& product, std::int64_t row,
                                                   std::int64_t column, const float* panel) {
  Sums<Rows, Vectors> sums(product, A(product.a.rows), row, panel);
  const C rows(product.c.rows);
  if (product.addend != nullptr) {
    const float* addend = product.addend + column;
    sums.for_each([&](Floats& sum, int i, int j) { sum += load(addend + rows[row + i] + j); });
  }
  if (product.bias != nullptr) {
    sums.for_each([&](Floats& sum, int, int j) { sum += load(product.bias + column + j); });
  }
  if (product.relu) sums.for_each([](Floats& sum, int, int) { sum = relu(sum); });
  std::array<float*, Rows> c;
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) c[i] = product.c.data + column + rows[row + i];
  sums.for_each([&](Floats& sum, int i, int j) { store(c[i] + j, sum); });
}

/// Computes the columns from `column` on, which are fewer than a panel's.
template <int Rows, int Vectors, class A, class C>
[[gnu::noinline]] void compute_rest(const Product& product, std::int64_t row, std::int64_t column,
                                    const float* panel) {
  const std::int64_t width = product.n - column;
  if constexpr (Vectors > 1) {
    if (width <= std::int64_t{Vectors - 1} * lanes)
      return compute_rest<Rows, Vectors - 1, A, C>(product, row, column, panel);
  }
  if (width % lanes == 0) return compute_vectors<Rows, Vectors, A, C>(product, row, column, panel);

  std::array<std::array<float, panel_width>, Rows> values{};
  Sums<Rows, Vectors> sums(product, A(product.a.rows), row, panel);
  sums.for_each([&](Floats& sum, int i, int j) { store(&values[i][j], sum); });
  for (int i = 0; i < Rows; ++i) {
    for (std::int64_t j = 0; j < width; ++j) {
      const std::int64_t at = product.c.rows[row + i] + column + j;
      float value = values[i][j];
      if (product.addend != nullptr) value += product.addend[at];
      if (product.bias != nullptr) value += product.bias[column + j];
      product.c.data[at] = product.relu ? relu(value) : value;
    }
  }
}

template <int Rows, class A, class C>
[[gnu::noinline]] void compute_panel(const Product& product, std::int64_t row, std::int64_t column,
                                     const float* panel) {
  // These arrive while the sums are made.
  const C rows(product.c.rows);
  for (int i = 0; i < Rows; ++i) {
    for (std::int64_t j = column; j < column + panel_width; j += floats_per_line) {
      __builtin_prefetch(product.c.data + rows[row + i] + j, 1);
      if (product.addend != nullptr) __builtin_prefetch(product.addend + rows[row + i] + j);
    }
  }
  compute_vectors<Rows, register_vectors, A, C>(product, row, column, panel);
}

/// Computes a strip of `rows` rows. Those of `a` stay in the first cache while the panels pass.
template <int Rows, class A, class C>
[[gnu::always_inline]] inline void compute_strip(const Product& product, std::int64_t panel_stride,
                                                 std::span<Prefetcher> prefetchers,
                                                 std::int64_t row, std::int64_t rows) {
  if constexpr (Rows > 1) {
    if (rows < Rows)
      return compute_strip<Rows - 1, A, C>(product, panel_stride, prefetchers, row, rows);
  }
  const float* panel = product.b.data;
  for (std::int64_t column = 0; column < product.n; column += panel_width, panel += panel_stride) {
    for (Prefetcher& prefetcher : prefetchers) prefetcher.step();
    if (column + panel_width <= product.n) {
      compute_panel<Rows, A, C>(product, row, column, panel);
    } else {
      compute_rest<Rows, register_vectors, A, C>(product, row, column, panel);
    }
  }
}

template <class A, class C>
void compute(const Product& product, std::int64_t panel_stride, std::span<Prefetcher> prefetchers) {
  for (std::int64_t row = 0; row < product.m;) {
    // Fewer than four rows would wait for their own sums, so the last two strips share evenly.
    const std::int64_t left = product.m - row;
    const std::int64_t rows =
        left <= register_rows ? left : std::min<std::int64_t>(left / 2, register_rows);
    compute_strip<register_rows, A, C>(product, panel_stride, prefetchers, row, rows);
    row += rows;
  }
}

}  // namespace

void multiply_panels(const Product& product, std::int64_t panel_stride,
                     std::span<Prefetcher> prefetchers) {
  if (product.a.rows.list == nullptr)
    return compute<Strided, Strided>(product, panel_stride, prefetchers);
  if (product.c.rows.list == nullptr)
    return compute<Listed, Strided>(product, panel_stride, prefetchers);
  compute<Listed, Listed>(product, panel_stride, prefetchers);
}

}  // namespace lockstep::cpu
