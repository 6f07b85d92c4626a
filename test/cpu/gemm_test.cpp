// The GEMM alone. It runs on this processor, and once more on emulated AVX-512 and AMX.
#include "cpu/gemm/gemm.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <type_traits>
#include <vector>

#include <lockstep/core/buffer.hpp>
#include <lockstep/core/random.hpp>

#include "cpu/amx/gemm.hpp"
#include "cpu/threads.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

struct Sizes {
  std::int64_t m, n, k;
};

/// Its operands end with their last elements, so that ASan sees any step beyond.
class Case {
 public:
  /// Bit 0 of `layout` transposes a, and bit 1 b. Rows have `gap` elements between them.
  Case(Sizes sizes, unsigned layout, std::int64_t gap)
      : gemm_{.m = sizes.m, .n = sizes.n, .k = sizes.k} {
    gemm_.a = lay_out<const float>(a_, sizes.m, sizes.k, gap, (layout & 1U) != 0);
    gemm_.b = lay_out<const float>(b_, sizes.k, sizes.n, gap, (layout & 2U) != 0);
    gemm_.c = lay_out<float>(c_, sizes.m, sizes.n, gap, false);
    bias_ = draw(sizes.n);
  }

  cpu::Gemm& gemm() { return gemm_; }
  std::vector<float>& a() { return a_; }

  /// Small whole numbers make every sum exact.
  void round() {
    for (std::vector<float>* values : {&a_, &b_, &c_, &bias_}) {
      for (float& value : *values) value = std::round(4 * value);
    }
  }

  void add_to_c_with_bias_and_relu() {
    gemm_.addend = c_.data();
    gemm_.bias = bias_.data();
    gemm_.relu = true;
  }

  /// All of c, with some matrices in bf16: bit 0 of `narrow` stands for a, bit 1 for b, and bit 2
  /// for c.
  std::vector<double> computed_in_bf16(unsigned narrow, int threads) const {
    std::array<std::vector<BFloat16>, 3> copies;
    std::vector<float> c = c_;
    const auto as = [&](unsigned bit, auto* data, const std::vector<float>& values) {
      using Pointer = cpu::RealsOf<std::is_const_v<std::remove_pointer_t<decltype(data)>>>;
      for (const float value : values) copies.at(bit).emplace_back(value);
      return (narrow >> bit & 1U) != 0 ? Pointer(copies.at(bit).data()) : Pointer(data);
    };
    cpu::MixedGemm gemm{gemm_.m,
                        gemm_.n,
                        gemm_.k,
                        gemm_.a.at(as(0, a_.data(), a_)),
                        gemm_.b.at(as(1, b_.data(), b_)),
                        gemm_.c.at(as(2, c.data(), c)),
                        nullptr,
                        gemm_.bias,
                        gemm_.relu};
    if (gemm_.addend != nullptr) gemm.addend = gemm.c.data;
    cpu::multiply(gemm, Buffer::host(threads * cpu::gemm_scratch_bytes).data(),
                  cpu::Threads(threads));
    if (gemm.c.data.is_bf16())
      std::ranges::transform(copies[2], c.begin(), [](BFloat16 value) { return float(value); });
    return {c.begin(), c.end()};
  }

  /// All of c, with its gaps.
  std::vector<double> computed(int threads = 1) {
    const Buffer scratch = Buffer::host(threads * cpu::gemm_scratch_bytes);
    const auto& [m, n, k, a, b, c, addend, bias, relu] = gemm_;
    cpu::multiply({m, n, k, a, b, c, addend, bias, relu}, scratch.data(), cpu::Threads(threads));
    return {c_.begin(), c_.end()};
  }

  std::vector<double> expected() const {
    const cpu::Gemm& p = gemm_;
    std::vector<double> all(c_.begin(), c_.end());
    for (std::int64_t i = 0; i < p.m; ++i) {
      for (std::int64_t j = 0; j < p.n; ++j) {
        double& element = cpu::row_major(all.data(), p.c.rows.stride)(i, j);
        double sum = p.addend != nullptr ? element + bias_[j] : 0;
        const float* left = p.a.data + p.a.rows[i];
        const float* right = p.b.data + p.b.columns[j];
        for (std::int64_t k = 0; k < p.k; ++k)
          sum += double{left[k * p.a.columns.stride]} * right[k * p.b.rows.stride];
        element = p.relu ? std::max(sum, 0.0) : sum;
      }
    }
    return all;
  }

 private:
  std::vector<float> draw(std::int64_t count) {
    const Random random(++draws_, Purpose{});
    std::vector<float> values(count);
    for (std::int64_t index = 0; index < count; ++index)
      values[index] = 2 * random.uniform(index) - 1;
    return values;
  }

  template <class T>
  cpu::Matrix<T> lay_out(std::vector<float>& values, std::int64_t rows, std::int64_t columns,
                         std::int64_t gap, bool transposed) {
    if (transposed) std::swap(rows, columns);
    values = draw(std::max<std::int64_t>(rows * (columns + gap) - gap, 1));
    const auto matrix = cpu::row_major<T>(values.data(), columns + gap);
    return transposed ? matrix.transposed() : matrix;
  }

  cpu::Gemm gemm_;
  std::vector<float> a_, b_, c_, bias_;
  std::uint64_t draws_ = 0;
};

/// Where there is AMX, it takes these. They have edges in every way, several layers and blocks, and
/// a depth of a single step.
constexpr std::array large{Sizes{96, 96, 96}, Sizes{91, 119, 300}, Sizes{63, 290, 241},
                           Sizes{250, 251, 31}};

}  // namespace

// Otherwise the cases below would pass on the vectors.
TEST_CASE("Where there is AMX, it passes its check and takes the large GEMMs", "[gemm]") {
  CHECK(cpu::amx::fault().value_or("") == "");
  Case one(large[0], 0, 0);
  const std::vector<double> chosen = one.computed();
  cpu::multiply_on_vectors(one.gemm(), Buffer::host(cpu::gemm_scratch_bytes).data());
  // The two round differently.
  const bool as_vectors = std::equal(chosen.begin(), chosen.end(), one.gemm().c.data);
  CHECK(as_vectors != cpu::amx::available());
}

TEST_CASE("A GEMM reads and writes parts of larger matrices", "[gemm]") {
  const unsigned layout = GENERATE(0U, 1U, 2U, 3U);
  for (const std::int64_t m : {1, 2, 3, 4, 5, 6, 7, 9, 13, 49}) {
    for (const std::int64_t n : {1, 4, 8, 15, 16, 24, 32, 41, 48, 64, 71}) {
      CAPTURE(layout, m, n);
      Case one({m, n, (m + n) % 7}, layout, 66);
      one.round();
      const auto expected = one.expected();
      CHECK((one.computed() == expected));
    }
  }
}

TEST_CASE("A GEMM whose b fits the registers is right for any number of rows", "[gemm]") {
  const unsigned layout = GENERATE(0U, 1U, 2U, 3U);
  for (std::int64_t m = 1; m <= 10; ++m) {
    CAPTURE(layout, m);
    Case one({m, 16, 16}, layout, 3);
    one.round();
    const auto expected = one.expected();
    CHECK((one.computed() == expected));
  }
}

TEST_CASE("A large GEMM adds its addend and its bias once, before ReLU", "[gemm]") {
  const unsigned layout = GENERATE(0U, 1U, 2U, 3U);
  for (const Sizes sizes : large) {
    CAPTURE(layout, sizes.m, sizes.n, sizes.k);
    CHECK(cpu::amx::pays(sizes.m, sizes.n, sizes.k) == cpu::amx::available());
    Case one(sizes, layout, 3);
    one.round();
    one.add_to_c_with_bias_and_relu();
    const auto expected = one.expected();
    CHECK((one.computed() == expected));
  }
}

TEST_CASE("A GEMM in bf16 rounds each sum once, whatever its types and sizes", "[gemm]") {
  const unsigned layout = GENERATE(0U, 1U, 2U, 3U);
  // The last have several bands, several blocks, and more depth than one block takes.
  const std::vector<Sizes> cases{{1, 1, 1},      {3, 5, 0},     {7, 17, 2},    {9, 33, 31},
                                 {33, 70, 64},   {101, 15, 33}, {5, 450, 600}, {4, 131, 2051},
                                 {643, 2, 2050}, {96, 1, 2048}};
  for (std::size_t index = 0; index < cases.size(); ++index) {
    const Sizes sizes = cases[index];
    for (const unsigned narrow : {3U, 4U, 5U, 7U}) {
      CAPTURE(layout, narrow, sizes.m, sizes.n, sizes.k);
      Case one(sizes, layout, narrow % 2 * 3);
      one.round();
      if ((index + narrow) % 2 == 0) one.add_to_c_with_bias_and_relu();
      std::vector<double> expected = one.expected();
      for (double& value : expected) {
        if (narrow >= 4) value = float(BFloat16(static_cast<float>(value)));
      }
      CHECK((one.computed_in_bf16(narrow, narrow == 5 ? 3 : 1) == expected));
    }
  }
}

TEST_CASE("A GEMM in bf16 reads pairs at listed offsets", "[gemm]") {
  // The depth has a long run, and then pairs that lie apart.
  constexpr std::int64_t m = 37;
  constexpr std::int64_t k = 70;
  std::vector<BFloat16> a(1000);
  for (std::size_t at = 0; at < a.size(); ++at) a[at] = BFloat16(static_cast<float>(at % 11));
  std::vector<std::int64_t> rows(m);
  std::vector<std::int64_t> columns(k);
  for (std::int64_t i = 0; i < m; ++i) rows[i] = i * 7 % m * 6;
  for (std::int64_t j = 0; j < k; ++j) columns[j] = j < 40 ? j : j / 2 * 10 + j % 2;
  std::vector<float> b(k);
  std::iota(b.begin(), b.end(), 1.F);
  std::vector<float> c(m);
  cpu::multiply({.m = m,
                 .n = 1,
                 .k = k,
                 .a = {a.data(), {.list = rows.data()}, {.list = columns.data()}},
                 .b = cpu::row_major(b.data(), 1),
                 .c = cpu::row_major(c.data(), 1)},
                Buffer::host(cpu::gemm_scratch_bytes).data());
  for (std::int64_t i = 0; i < m; ++i) {
    float expected = 0;
    for (std::int64_t j = 0; j < k; ++j) expected += float(a[rows[i] + columns[j]]) * b[j];
    CHECK(c[i] == expected);
  }
}

TEST_CASE("A GEMM is as accurate as fp32, and the same on any threads", "[gemm]") {
  const Sizes sizes = large[1];
  const unsigned layout = GENERATE(0U, 3U);
  Case one(sizes, layout, 0);
  const auto expected = one.expected();
  const auto computed = one.computed();
  double error = 0;
  double size = 0;
  for (std::size_t index = 0; index < expected.size(); ++index) {
    error += std::pow(computed[index] - expected[index], 2);
    size += std::pow(expected[index], 2);
  }
  // Without one of the six partial products, it would be about 4e-6.
  CHECK(std::sqrt(error / size) < 4e-7);
  for (const int threads : {2, 5}) CHECK((one.computed(threads) == computed));
}

TEST_CASE("What is not finite spoils its own row of a GEMM, and no other", "[gemm]") {
  using Limits = std::numeric_limits<float>;
  const Sizes sizes = large[0];
  Case one(sizes, 0, 0);
  one.a()[40 * sizes.k + 7] =
      GENERATE(Limits::infinity(), -Limits::infinity(), Limits::quiet_NaN());
  const auto computed = one.computed();
  const auto finite = [](double value) { return std::isfinite(value); };
  CHECK(std::none_of(&computed[40 * sizes.n], &computed[41 * sizes.n], finite));
  CHECK(std::ranges::count_if(computed, finite) == (sizes.m - 1) * sizes.n);
}

}  // namespace lockstep::test
