#include "device/map_reference.hpp"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numbers>

#include "core/fail.hpp"

namespace lockstep::test::reference {
namespace {

using kernels::Opcode;

/// GELU and SiLU are x times a gate, which rises from 0 to 1.
struct Gate {
  double value;
  double slope;
};

Gate normal_gate(double x) {
  using namespace std::numbers;
  return {std::erfc(-x / sqrt2) / 2, std::exp(-x * x / 2) / std::sqrt(2 * pi)};
}

Gate tanh_gate(double x) {
  const double z = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  const double dz = std::sqrt(2 / std::numbers::pi) * (1 + 3 * 0.044715 * x * x);
  // Far below 0, even float64 loses 1 + tanh(z).
  const double rise = z > -5 ? 1 + std::tanh(z) : 2 * sigmoid(2 * z);
  return {rise / 2, dz / std::pow(std::cosh(z), 2) / 2};
}

Gate sigmoid_gate(double x) {
  return {sigmoid(x), sigmoid(x) * sigmoid(-x)};
}

/// By how much a gate magnifies the rounding of its argument, which is much in the lower tail.
double sensitivity(double x, Gate gate) {
  return gate.value > 0 ? std::max(1.0, std::abs(x) * gate.slope / gate.value) : 1;
}

Sum gated(double x, Gate gate) {
  return {x * gate.value, std::abs(x * gate.value) * sensitivity(x, gate) + tiny};
}

Sum gated_backward(double dy, double x, Gate gate) {
  Sum slope = term(gate.value);
  slope += x * gate.slope;
  return {dy * slope.value, std::abs(dy) * slope.magnitude * sensitivity(x, gate) + tiny};
}

/// A result that a device rounds, and that may overflow a float.
Sum inexact(double value) {
  if (std::abs(value) > std::numeric_limits<float>::max()) return term(value * infinity);
  return {value, std::abs(value) + tiny};
}

/// A result that allows no error.
Sum precisely(double value) {
  return {value, 0};
}

/// Python's `%`.
double floored_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest * b < 0 ? rest + b : rest;
}

double truncated(double x) {
  return std::isnan(x) ? 0 : std::clamp<double>(std::trunc(x), INT32_MIN, INT32_MAX);
}

Sum of_floats(Opcode opcode, double a, double b) {
  const bool has_nan = std::isnan(a) || std::isnan(b);
  // clang-format off
  switch (opcode) {
    using enum Opcode;
    case add: return inexact(a + b);
    case subtract: return inexact(a - b);
    case multiply: return inexact(a * b);
    case divide: return inexact(a / b);
    case minimum: return precisely(has_nan ? not_a_number : std::min(a, b));
    case maximum: return precisely(has_nan ? not_a_number : std::max(a, b));
    case pow: return inexact(std::pow(a, b));
    case atan2: return inexact(std::atan2(a, b));
    case remainder: return inexact(floored_remainder(a, b));
    case abs: return precisely(std::abs(a));
    case floor: return precisely(std::floor(a));
    case round: return precisely(std::nearbyint(a));
    case sqrt: return inexact(std::sqrt(a));
    case exp: return inexact(std::exp(a));
    case expm1: return inexact(std::expm1(a));
    case log: return inexact(std::log(a));
    case log1p: return inexact(std::log1p(a));
    // Near their roots but 0, the error is one of the reduced angle.
    case sin: return {std::sin(a), std::min(std::abs(a), 1.0) + tiny};
    case cos: return {std::cos(a), 1};
    case erf: return inexact(std::erf(a));
    case tanh: return inexact(std::tanh(a));
    case sigmoid: return inexact(reference::sigmoid(a));
    case relu: return precisely(a < 0 ? 0 : a);
    case gelu: return gated(a, normal_gate(a));
    case gelu_tanh: return gated(a, tanh_gate(a));
    case silu: return gated(a, sigmoid_gate(a));
    case relu_backward: return precisely(std::isnan(b) ? b : b > 0 ? a : 0);
    case gelu_backward: return gated_backward(a, b, normal_gate(b));
    case gelu_tanh_backward: return gated_backward(a, b, tanh_gate(b));
    case silu_backward: return gated_backward(a, b, sigmoid_gate(b));
    case equal: return precisely(a == b ? 1 : 0);
    case less: return precisely(a < b ? 1 : 0);
    case less_or_equal: return precisely(a <= b ? 1 : 0);
    case to_integer: return precisely(truncated(a));
    default: break;
  }
  // clang-format on
  fail("instruction {} takes no floats", static_cast<int>(opcode));
}

Sum of_integers(Opcode opcode, std::int64_t a, std::int64_t b) {
  const auto wrapped = [](std::int64_t wide) { return precisely(static_cast<std::int32_t>(wide)); };
  const double quotient = b == 0 ? 0 : static_cast<double>(a) / static_cast<double>(b);
  // clang-format off
  switch (opcode) {
    using enum Opcode;
    case integer_add: return wrapped(a + b);
    case integer_subtract: return wrapped(a - b);
    case integer_multiply: return wrapped(a * b);
    case integer_floor_divide: return wrapped(static_cast<std::int64_t>(std::floor(quotient)));
    case integer_equal: return precisely(a == b ? 1 : 0);
    case integer_less: return precisely(a < b ? 1 : 0);
    case to_float: return precisely(static_cast<float>(a));
    default: break;
  }
  // clang-format on
  fail("instruction {} takes no integers", static_cast<int>(opcode));
}

}  // namespace

Expected on_floats(Opcode opcode, const Tensor& a, const Tensor& b) {
  const auto as = doubles(a);
  const auto bs = doubles(b);
  Expected y(as.size());
  for (std::size_t at = 0; at < y.size(); ++at) y[at] = of_floats(opcode, as[at], bs[at]);
  return y;
}

Expected on_integers(Opcode opcode, const Tensor& a, const Tensor& b) {
  const auto as = a.values<std::int32_t>();
  const auto bs = b.values<std::int32_t>();
  Expected y(as.size());
  for (std::size_t at = 0; at < y.size(); ++at) y[at] = of_integers(opcode, as[at], bs[at]);
  return y;
}

}  // namespace lockstep::test::reference
