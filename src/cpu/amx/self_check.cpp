// Compares AMX's GEMM with that of the vector kernels, once in each process.

#include <array>
#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include <fmt/core.h>

#include <lockstep/core/buffer.hpp>

#include "cpu/amx/gemm.hpp"
#include "cpu/gemm/microkernel.hpp"

namespace lockstep::cpu::amx {
namespace {

struct Trial {
  std::int64_t m, n, k;
  bool transpose_a = false;
  bool transpose_b = false;
  /// Whether it adds to c and a bias, and applies ReLU.
  bool accumulates = false;
};

/// Each trial has whole and partial tiles along every axis. The last has two cache blocks along k
/// and two along n.
constexpr std::array<Trial, 5> trials{{{49, 35, 45, false, false, false},
                                       {35, 49, 77, true, false, true},
                                       {65, 33, 33, false, true, true},
                                       {33, 65, 97, true, true, false},
                                       {33, 417, 259, false, false, true}}};

/// The padding between rows. A GEMM must leave that of c unchanged.
constexpr std::int64_t gap = 3;

/// The largest relative RMS difference that passes. Rounding causes up to 3e-7, and losing the
/// smallest of the six partial products causes 4e-6.
constexpr double tolerance = 1.5e-6;

/// Random floats that use all their bits, so that each bf16 part matters. They do not affect
/// training, so the fastest standard generator will do.
std::vector<float> draw(std::int64_t count, std::minstd_rand& random) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(random()) * 0x1p-30F - 1;
  return values;
}

/// Words of two random bf16 numbers each.
std::vector<float> draw_pairs(std::int64_t count, std::minstd_rand& random) {
  std::vector<float> words(count);
  copy_numbers(draw(2 * count, random).data(), 2 * count,
               reinterpret_cast<BFloat16*>(words.data()));
  return words;
}

/// The RMS difference between the results of AMX and of the vector kernels, relative to the latter.
double difference_in(const Trial& trial, bool in_bf16, void* scratch) {
  const auto [m, n, k, transpose_a, transpose_b, accumulates] = trial;
  std::minstd_rand random;
  const std::vector<float> a = draw((m + gap) * (k + gap), random);
  const std::vector<float> b = draw((k + gap) * (n + gap), random);
  const std::vector<float> bias = draw(n, random);
  std::vector<float> on_vectors = draw(m * (n + gap), random);
  std::vector<float> on_amx = on_vectors;

  Gemm gemm{
      .m = m,
      .n = n,
      .k = k,
      .a = transpose_a ? row_major(a.data(), m + gap).transposed() : row_major(a.data(), k + gap),
      .b = transpose_b ? row_major(b.data(), k + gap).transposed() : row_major(b.data(), n + gap),
      .bias = accumulates ? bias.data() : nullptr,
      .relu = accumulates};
  const auto into = [&](std::vector<float>& c) {
    gemm.c = row_major(c.data(), trial.n + gap);
    gemm.addend = trial.accumulates ? c.data() : nullptr;
    return gemm;
  };
  if (in_bf16) {
    const auto pairs = [](const std::vector<float>& words, std::int64_t stride) {
      return Matrix<const BFloat16>{reinterpret_cast<const BFloat16*>(words.data()), {stride}};
    };
    const std::vector<float> left = draw_pairs(m * (k + gap), random);
    const std::vector<float> right = draw_pairs(k * (n + lanes), random);
    const auto paired = [&](const Gemm& own) {
      return PairGemm{own.m,
                      own.n,
                      2 * own.k,
                      pairs(left, 2 * (own.k + gap)),
                      pairs(right, own.n + lanes),
                      own.c,
                      own.addend,
                      own.bias,
                      own.relu};
    };
    emulate_pairs(paired(into(on_vectors)), 2 * panel_width);
    multiply_pairs(paired(into(on_amx)), 2 * panel_width, {});
  } else {
    multiply_on_vectors(into(on_vectors), scratch);
    amx::multiply(into(on_amx), scratch);
  }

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
  const Buffer scratch = Buffer::host(gemm_scratch_bytes);
  for (const bool in_bf16 : {false, true}) {
    for (const Trial& trial : trials) {
      const double difference = difference_in(trial, in_bf16, scratch.data());
      if (difference <= tolerance) continue;
      return fmt::format(
          "a GEMM of {} x {} x {}{} on AMX differs from the vector kernels' by {:.1e}", trial.m,
          trial.n, trial.k, in_bf16 ? " in bf16" : "", difference);
    }
  }
  return std::nullopt;
}

const std::optional<std::string>& fault() {
  static const std::optional<std::string> found =
      available() ? compare_with_vectors() : std::nullopt;
  return found;
}

bool trusted() {
  static const bool verdict = available() && !fault();
  return verdict;
}

}  // namespace lockstep::cpu::amx
