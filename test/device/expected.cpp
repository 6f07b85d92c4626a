#include "device/expected.hpp"

#include <algorithm>
#include <cstddef>

#include <fmt/core.h>

#include <lockstep/core/random.hpp>

namespace lockstep::test {
namespace {

/// Describes the elements for which `is_right(value, Sum)` is false.
template <class IsRight>
std::string describe_wrong(const Tensor& got, const Expected& expected, IsRight is_right) {
  const Tensor wide = got.to(DType::f64);
  const auto values = wide.values<double>();
  if (values.size() != expected.size())
    return fmt::format("{} elements, not {}", values.size(), expected.size());
  std::size_t wrong = 0;
  std::size_t first = 0;
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (!is_right(values[index], expected[index]) && wrong++ == 0) first = index;
  }
  if (wrong == 0) return {};
  return fmt::format("{} wrong in {}; element {} is {}, not {} (magnitude {})", wrong,
                     to_string(got.shape()), first, values[first], expected[first].value,
                     expected[first].magnitude);
}

}  // namespace

std::string mismatch(const Tensor& got, const Expected& expected, Tolerance tolerance) {
  double largest = 0;
  for (const Sum& sum : expected) {
    if (std::isfinite(sum.value)) largest = std::max(largest, std::abs(sum.value));
  }
  const double rounding = got.dtype() == DType::bf16 && tolerance.of_magnitude > 0 ? bf16_error : 0;
  return describe_wrong(got, expected, [&](double value, Sum sum) {
    if (std::isnan(sum.value)) return std::isnan(value);
    if (std::isinf(sum.value)) return value == sum.value;
    const double error = tolerance.of_magnitude * sum.magnitude + tolerance.of_largest * largest;
    return std::abs(value - sum.value) <= error + rounding * (std::abs(sum.value) + error);
  });
}

std::string lost_nans(const Tensor& got, const Expected& expected) {
  if (std::ranges::none_of(expected, [](Sum sum) { return std::isnan(sum.value); }))
    return "the reference has no NaN";
  return describe_wrong(got, expected, [](double value, Sum sum) {
    return std::isnan(value) || !std::isnan(sum.value);
  });
}

Expected expect(const Tensor& tensor) {
  const Tensor wide = tensor.to(DType::f64);
  Expected expected;
  for (const double value : wide.values<double>()) expected.emplace_back() += value;
  return expected;
}

Tensor random_tensor(const Shape& shape, std::uint64_t seed, float scale) {
  const Random random(seed, Purpose::named("test"));
  Tensor tensor(DType::f32, shape);
  std::int64_t element = 0;
  for (float& value : tensor.values<float>()) value = scale * (2 * random.uniform(element++) - 1);
  return tensor;
}

Tensor random_integers(const Shape& shape, std::uint64_t seed, Range numbers) {
  const Random random(seed, Purpose::named("test"));
  Tensor tensor(DType::i32, shape);
  std::int64_t element = 0;
  for (std::int32_t& value : tensor.values<std::int32_t>())
    value = static_cast<std::int32_t>(numbers.begin + random.below(numbers.size(), element++));
  return tensor;
}

Tensor tied_tensor(const Shape& shape, std::uint64_t seed) {
  Tensor tensor = random_tensor(shape, seed, 2.4F);
  for (float& value : tensor.values<float>()) value = std::round(value);
  return tensor;
}

Tensor with_element(Tensor tensor, std::int64_t index, float value) {
  tensor.values<float>()[index < 0 ? tensor.shape().elements() + index : index] = value;
  return tensor;
}

}  // namespace lockstep::test
