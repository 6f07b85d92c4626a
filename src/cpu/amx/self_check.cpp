#include "cpu/amx/self_check.hpp"

#include <array>
#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include <fmt/core.h>

#include <lockstep/core/buffer.hpp>

#include "cpu/amx/matmul.hpp"
#include "cpu/products/vectors.hpp"

namespace lockstep::cpu::amx {
namespace {

struct Trial {
  std::int64_t m, n, k;
  bool transpose_a = false;
  bool transpose_b = false;
  /// Whether it adds to c and a bias, and applies ReLU.
  bool accumulates = false;
};

/// Each has whole tiles and cut ones along every axis. The last has two blocks down and two across.
constexpr std::array<Trial, 5> trials{{{49, 35, 45, false, false, false},
                                       {35, 49, 77, true, false, true},
                                       {65, 33, 33, false, true, true},
                                       {33, 65, 97, true, true, false},
                                       {33, 417, 259, false, false, true}}};

/// Rows lie this much further apart than they are long. What lies between those of c must stay.
constexpr std::int64_t gap = 3;

/// Of the root mean square. The two differ by up to 3e-7 through rounding, and by 4e-6 if AMX loses
/// the smallest of its six products.
constexpr double tolerance = 1.5e-6;

/// They use all of a float's bits, so that each of its thirds counts. They are not a job's random
/// numbers, and the standard library's simplest generator makes them fastest.
std::vector<float> draw(std::int64_t count, std::minstd_rand& random) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random()) * 0x1p-30F - 1;
  return values;
}

/// The distance between the two results, as a part of the vectors'.
double difference_in(const Trial& trial, void* scratch) {
  const auto [m, n, k, transpose_a, transpose_b, accumulates] = trial;
  std::minstd_rand random;
  const std::vector<float> a = draw((m + gap) * (k + gap), random);
  const std::vector<float> b = draw((k + gap) * (n + gap), random);
  const std::vector<float> bias = draw(n, random);
  std::vector<float> on_vectors = draw(m * (n + gap), random);
  std::vector<float> on_amx = on_vectors;

  Product product{
      .m = m,
      .n = n,
      .k = k,
      .a = transpose_a ? row_major(a.data(), m + gap).transposed() : row_major(a.data(), k + gap),
      .b = transpose_b ? row_major(b.data(), k + gap).transposed() : row_major(b.data(), n + gap),
      .bias = accumulates ? bias.data() : nullptr,
      .relu = accumulates};
  const auto into = [&](std::vector<float>& c) {
    product.c = row_major(c.data(), trial.n + gap);
    product.addend = trial.accumulates ? c.data() : nullptr;
    return product;
  };
  multiply_on_vectors(into(on_vectors), scratch);
  amx::multiply(into(on_amx), scratch);

  double errors = 0;
  double squares = 0;
  for (std::size_t index = 0; index < on_amx.size(); ++index) {
    const double expected = on_vectors[index];
    errors += (on_amx[index] - expected) * (on_amx[index] - expected);
    squares += expected * expected;
  }
  return std::sqrt(errors / squares);
}

}  // namespace

std::optional<std::string> compare_with_vectors() {
  const Buffer scratch = Buffer::host(multiply_scratch_bytes);
  for (const Trial& trial : trials) {
    const double difference = difference_in(trial, scratch.data());
    if (difference <= tolerance) continue;
    return fmt::format(
        "a product of {} x {} x {} on AMX differs from the vector kernels' by {:.1e}", trial.m,
        trial.n, trial.k, difference);
  }
  return std::nullopt;
}

const std::optional<std::string>& fault() {
  static const std::optional<std::string> found =
      available() ? compare_with_vectors() : std::nullopt;
  return found;
}

bool trusted() {
  return available() && !fault();
}

}  // namespace lockstep::cpu::amx
