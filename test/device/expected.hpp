// Exact results, and how far from them rounding may take a kernel.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include <lockstep/core/range.hpp>
#include <lockstep/core/tensor.hpp>
#include <lockstep/device/kernel.hpp>

namespace lockstep::test {

inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();
inline constexpr float infinity = std::numeric_limits<float>::infinity();

/// A sum in float64. Rounding errors grow with the `magnitude` of its terms.
struct Sum {
  double value = 0;
  double magnitude = 0;

  Sum& operator+=(double term) {
    value += term;
    magnitude += std::abs(term);
    return *this;
  }
};

/// A sum of one term.
inline Sum term(double value) {
  return {value, std::abs(value)};
}

/// A tensor's elements, in PyTorch's order.
using Expected = std::vector<Sum>;

struct Tolerance {
  /// Of an element's magnitude: eight roundings of a float. Those of a long sum mostly cancel.
  double of_magnitude = 8 * 0x1p-23;
  /// Of the tensor's largest element, for algorithms that mix an element with its neighbours.
  double of_largest = 0;
};

inline constexpr Tolerance exact{.of_magnitude = 0};

/// The largest relative error of a number that was cut to TF32, or rounded to bf16.
inline constexpr double tf32_error = 0x1p-10;
inline constexpr double bf16_error = 0x1p-8;

/// For sums of products of numbers that the precision holds. Tensor cores cut their f32 sums where
/// other units round, and those errors do not cancel.
constexpr Tolerance for_sums(Precision precision) {
  return precision == Precision::fp32 ? Tolerance{} : Tolerance{.of_magnitude = 32 * 0x1p-23};
}

/// The same where a sum may be stored as an activation on its way to the result.
constexpr Tolerance for_gemms(Precision precision) {
  return {for_sums(precision).of_magnitude, precision == Precision::bf16 ? bf16_error : 0};
}

/// Empty if `got` is close enough, and NaN just where `expected` is. Else it says what is wrong. A
/// bf16 result is allowed its one rounding besides, unless the tolerance is `exact`.
std::string mismatch(const Tensor& got, const Expected& expected, Tolerance tolerance = {});

/// The same, but only asks that `got` be NaN wherever `expected` is, which must be somewhere.
std::string lost_nans(const Tensor& got, const Expected& expected);

/// Each element as a sum of one term.
Expected expect(const Tensor& tensor);

/// Uniform in [-scale, scale).
Tensor random_tensor(const Shape& shape, std::uint64_t seed, float scale = 1);

/// Uniform i32 among `numbers`.
Tensor random_integers(const Shape& shape, std::uint64_t seed, Range numbers);

/// Whole numbers from -2 to 2, of which many are equal.
Tensor tied_tensor(const Shape& shape, std::uint64_t seed);

/// `tensor` with one element replaced. A negative index counts from the end.
Tensor with_element(Tensor tensor, std::int64_t index, float value);

}  // namespace lockstep::test
