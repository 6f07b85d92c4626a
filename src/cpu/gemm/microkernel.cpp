#include "cpu/gemm/microkernel.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/amx/gemm.hpp"
#include "cpu/bf16.hpp"

namespace lockstep::cpu {
namespace {

/// With half the vectors or fewer, there are registers for more rows.
constexpr int tall_rows = register_vectors == 4 ? 8 : register_rows;

/// With AVX-512's many sums, GCC spills some from a loop that is unrolled.
constexpr int steps_at_once = lanes == 16 ? 1 : 2;

/// An Axis that is known to have no list.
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

/// The offsets of some rows in a and in c. Where rows are lacking, the last one repeats.
struct Strip {
  std::array<std::int64_t, tall_rows> a, c;
};

[[gnu::always_inline]] inline Floats words_at(const void* address) {
  Floats words;
  std::memcpy(&words, address, sizeof(words));
  return words;
}

[[gnu::always_inline]] inline Words each_lane(const BFloat16* pair) {
  std::uint32_t word = 0;
  std::memcpy(&word, pair, sizeof(word));
  return Words{} + word;
}

[[gnu::always_inline]] inline Floats add_product(Floats sum, const float* a, Floats b) {
  return sum + *a * b;
}

#if defined(__AVX512BW__)
[[gnu::always_inline]] inline Floats add_product(Floats sum, const BFloat16* a, Floats b) {
  asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(each_lane(a)), "v"(b));
  return sum;
}
#endif

/// Calls `body(c, addend)` with pointers of their own type.
template <class Body>
void with_outputs(const Gemm& gemm, const Body& body) {
  body(gemm.c.data, gemm.addend);
}

template <class Body>
void with_outputs(const PairGemm& gemm, const Body& body) {
  if (gemm.c.data.is_bf16()) return body(gemm.c.data.as<BFloat16>(), gemm.addend.as<BFloat16>());
  body(gemm.c.data.as<float>(), gemm.addend.as<float>());
}

/// Computes the piece of c from `column` on.
template <int Rows, int Vectors, class Depth, class G, class T>
[[gnu::noinline, gnu::flatten]] void compute_piece(const G& gemm, const Strip& strip,
                                                   std::int64_t column, const T* panel) {
  constexpr std::int64_t terms = terms_per_word<T>;
  // The prefetched lines of c arrive while the sums are computed.
  with_outputs(gemm, [&]<class Out>(Out* c, const Out* addend) {
    for (int i = 0; i < Rows; ++i) {
      for (int j = 0; j < Vectors * lanes; j += floats_per_line * terms_per_word<Out>) {
        __builtin_prefetch(c + strip.c[i] + column + j, 1);
        if (addend != nullptr) __builtin_prefetch(addend + strip.c[i] + column + j);
      }
    }
  });

  std::array<Floats, std::size_t{Rows} * Vectors> sums{};
  const auto for_each = [&](const auto& visit) {
    unrolled<Rows * Vectors>([&](int at) { visit(sums[at], at / Vectors, at % Vectors * lanes); });
  };
  std::array<const T*, Rows> a;
  unrolled<Rows>([&](int i) { a[i] = gemm.a.data + strip.a[i]; });
  const Depth depth(gemm.a.columns);
  const std::int64_t stride = terms * gemm.b.rows.stride;
#pragma GCC unroll steps_at_once
  for (std::int64_t k = 0, end = gemm.k; k < end; k += terms, panel += stride) {
    std::int64_t offset = depth[k];
    // If it knew the offset, the compiler would step each row's pointer, and run out of registers.
    asm("" : "+r"(offset));
    for_each([&](Floats& sum, int i, int j) {
      sum = add_product(sum, a[i] + offset, words_at(panel + terms * j));
    });
  }

  constexpr int last = (Vectors - 1) * lanes;
  const auto rest = static_cast<int>(std::min<std::int64_t>(gemm.n - column - last, lanes));
  const auto count = [rest](int j) { return j < last ? lanes : rest; };
  with_outputs(gemm, [&]<class Out>(Out* c, const Out* addend) {
    if (addend != nullptr) {
      for_each([&](Floats& sum, int i, int j) {
        sum += load(addend + strip.c[i] + column + j, count(j));
      });
    }
    if (const float* bias = gemm.bias)
      for_each([&](Floats& sum, int, int j) { sum += load(bias + column + j, count(j)); });
    if (gemm.relu) for_each([](Floats& sum, int, int) { sum = isa::larger(Floats{}, sum); });
    std::array<Out*, Rows> rows;
    unrolled<Rows>([&](int i) { rows[i] = c + strip.c[i] + column; });
    for_each([&](Floats& sum, int i, int j) { store(rows[i] + j, sum, count(j)); });
  });
}

/// Computes a piece of as few vectors as cover the columns that are left.
template <int Rows, int Vectors, class Depth, class G, class T>
[[gnu::always_inline]] inline void compute_columns(const G& gemm, const Strip& strip,
                                                   std::int64_t column, const T* panel) {
  if constexpr (Vectors > 1) {
    if (gemm.n - column <= std::int64_t{Vectors - 1} * lanes)
      return compute_columns<Rows, Vectors - 1, Depth>(gemm, strip, column, panel);
  }
  compute_piece<Rows, Vectors, Depth>(gemm, strip, column, panel);
}

/// The rows of a strip of `a` stay in the L1 cache while the panels pass.
template <int Rows, int Vectors, class Depth, class G>
[[gnu::always_inline]] inline int compute_strip(const G& gemm, std::int64_t row,
                                                std::int64_t panel_stride,
                                                std::span<Prefetcher> prefetchers) {
  Strip strip;  // NOLINT(*-member-init)
#pragma GCC unroll 8
  for (int i = 0; i < Rows; ++i) {
    strip.a[i] = gemm.a.rows[std::min(row + i, gemm.m - 1)];
    strip.c[i] = gemm.c.rows[std::min(row + i, gemm.m - 1)];
  }
  const auto* panel = gemm.b.data;
  for (std::int64_t column = 0; column < gemm.n; column += panel_width, panel += panel_stride) {
    for (Prefetcher& prefetcher : prefetchers) prefetcher.step();
    compute_columns<Rows, Vectors, Depth>(gemm, strip, column, panel);
  }
  return Rows;
}

template <class Depth, class G>
void compute_strips(const G& gemm, std::int64_t stride, std::span<Prefetcher> ahead) {
  std::int64_t row = 0;
  while (gemm.n <= panel_width / 2 && gemm.m - row >= tall_rows)
    row += compute_strip<tall_rows, register_vectors / 2, Depth>(gemm, row, stride, ahead);
  // Two rows would wait for their own sums, so eight are taken as four and four.
  for (std::int64_t left = 0; (left = gemm.m - row) > 0;) {
    if (left > 8 || left == 6 || left == 5) {
      row += compute_strip<register_rows, register_vectors, Depth>(gemm, row, stride, ahead);
    } else if (left > 1) {
      row += compute_strip<4, register_vectors, Depth>(gemm, row, stride, ahead);
    } else {
      row += compute_strip<1, register_vectors, Depth>(gemm, row, stride, ahead);
    }
  }
}

template <class G>
void compute(const G& gemm, std::int64_t panel_stride, std::span<Prefetcher> prefetchers) {
  if (gemm.a.columns.list != nullptr)
    return compute_strips<Listed>(gemm, panel_stride, prefetchers);
  compute_strips<Strided>(gemm, panel_stride, prefetchers);
}

/// Whether b is a square of one vector's side that fits the registers, as in Winograd's GEMMs for
/// 16 channels. A piece would then spend much of its time before and after its loop.
bool is_small(const Gemm& gemm) {
  return lanes == 16 && gemm.k == lanes && gemm.n == lanes && gemm.m >= 4 &&
         gemm.a.columns.contiguous() && gemm.a.rows.list == nullptr &&
         gemm.c.rows.list == nullptr && gemm.addend == nullptr && gemm.bias == nullptr &&
         !gemm.relu;
}

/// Keeps all of b in registers while the rows of `a` pass, four at a time. The last four overlap.
[[gnu::flatten]] void compute_small(const Gemm& gemm) {
  std::array<Floats, lanes> b;
  unrolled<lanes>([&](int k) { b[k] = load(gemm.b.data + k * gemm.b.rows.stride); });
  const Strided a_rows(gemm.a.rows);
  const Strided c_rows(gemm.c.rows);
  for (std::int64_t next = 0, end = gemm.m; next < end; next += 4) {
    const std::int64_t row = std::min(next, end - 4);
    const float* a = gemm.a.data + a_rows[row];
    float* c = gemm.c.data + c_rows[row];
    std::array<Floats, 4> sums{};
    unrolled<4 * lanes>([&](int at) {
      sums[at % 4] = add_product(sums[at % 4], a + a_rows[at % 4] + at / 4, b[at / 4]);
    });
    unrolled<4>([&](int i) { store(c + c_rows[i], sums[i]); });
  }
}

}  // namespace

void multiply_panels(const Gemm& gemm, std::int64_t panel_stride,
                     std::span<Prefetcher> prefetchers) {
  if (is_small(gemm)) return compute_small(gemm);
  compute(gemm, panel_stride, prefetchers);
}

void multiply_panels(const PairGemm& gemm, std::int64_t panel_stride,
                     std::span<Prefetcher> prefetchers) {
  if (gemm.k <= amx::deepest_pairs && amx::trusted())
    return amx::multiply_pairs(gemm, panel_stride, prefetchers);
#if defined(__AVX512BW__)
  if (isa::has_bf16()) return compute(gemm, panel_stride, prefetchers);
#endif
  emulate_pairs(gemm, panel_stride);
}

void emulate_pairs(const PairGemm& gemm, std::int64_t panel_stride) {
  constexpr std::uint32_t upper = 0xFFFF0000U;
  for (std::int64_t row = 0; row < gemm.m; ++row) {
    for_lanes(gemm.n, [&](std::int64_t column, int count) {
      const BFloat16* b =
          gemm.b.data + column / panel_width * panel_stride + 2 * (column % panel_width);
      Floats sum{};
      for (std::int64_t k = 0; k < gemm.k; k += 2) {
        const Words left = each_lane(&gemm.a(row, k));
        const auto right = Words(words_at(b + gemm.b.rows[k]));
        sum += Floats(left & upper) * Floats(right & upper);
        sum += Floats(left << 16U) * Floats(right << 16U);
      }
      finish(gemm, row, column, sum, count);
    });
  }
}

}  // namespace lockstep::cpu
