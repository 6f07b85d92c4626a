// The arithmetic of a Map's instructions, for every device. `T` is as in math.hpp, and also carries
// the bits of integers.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include <lockstep/core/host_device.hpp>

#include "device/formulas/activations.hpp"
#include "device/formulas/math.hpp"
#include "device/specs/instructions.hpp"

namespace lockstep::formulas {

/// As many 32-bit integers as `T` has floats.
template <class T>
using IntegersOf = decltype((T{} < T{}) + 0);

/// The integer 1 where the condition holds, and 0 elsewhere.
template <class T, class Condition>
LOCKSTEP_HOST_DEVICE T truth(Condition condition) {
  return std::bit_cast<T>(condition ? IntegersOf<T>{} + 1 : IntegersOf<T>{});
}

/// Applies a function of two numbers of type `Number` to each lane.
template <class Number, class T, class Function>
LOCKSTEP_HOST_DEVICE T each_lane(T a, T b, Function function) {
  if constexpr (std::is_same_v<T, float>) {
    return std::bit_cast<float>(function(std::bit_cast<Number>(a), std::bit_cast<Number>(b)));
  } else {
    for (unsigned lane = 0; lane < sizeof(T) / sizeof(float); ++lane) {
      a[lane] = each_lane<Number, float>(a[lane], b[lane], function);
    }
    return a;
  }
}

template <class T>
LOCKSTEP_HOST_DEVICE T round_to_even(T x) {
  // From this size on, every float is whole. So adding it rounds.
  constexpr float whole = 0x1p23F;
  const T shift = x < 0.0F ? T{} - whole : T{} + whole;
  return absolute(x) < whole ? (x + shift) - shift : x;
}

template <class T>
LOCKSTEP_HOST_DEVICE T round_down(T x) {
  const T nearest = round_to_even(x);
  return nearest > x ? nearest - 1.0F : nearest;
}

/// Near 0, exp(x) - 1 cancels, and Taylor's series takes its place.
template <class T>
LOCKSTEP_HOST_DEVICE T exponential_minus_1(T x) {
  const T near = x * polynomial(x, 1.0F, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720,
                                1.0F / 5040, 1.0F / 40320);
  return absolute(x) < 0.5F ? near : exponential(x) - 1.0F;
}

/// It gives back what the sum 1 + x rounds away.
template <class T>
LOCKSTEP_HOST_DEVICE T logarithm_of_1_plus(T x) {
  const T sum = 1.0F + x;
  return logarithm(sum) + (absolute(x) < 1.0F ? (x - (sum - 1.0F)) / sum : T{});
}

/// Taylor's series near 0, and the normal distribution's tail further out.
template <class T>
LOCKSTEP_HOST_DEVICE T error_function(T x) {
  const T near = 1.12837917F * x *
                 polynomial(x * x, 1.0F, -1.0F / 3, 1.0F / 10, -1.0F / 42, 1.0F / 216, -1.0F / 1320,
                            1.0F / 9360, -1.0F / 75600);
  const T far = 1.0F - 2.0F * Gelu::probability(-1.41421356F * absolute(x), exponential(-x * x));
  return absolute(x) < 0.75F ? near : x < 0.0F ? -far : far;
}

LOCKSTEP_HOST_DEVICE inline float floored_remainder(float a, float b) {
  const float rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

LOCKSTEP_HOST_DEVICE inline std::int32_t saturated(float x) {
  if (std::fabs(x) < 0x1p31F) return static_cast<std::int32_t>(x);
  return x > 0 ? INT32_MAX : x < 0 ? INT32_MIN : 0;
}

LOCKSTEP_HOST_DEVICE inline std::int32_t floored_quotient(std::int32_t a, std::int32_t b) {
  if (b == 0) return 0;
  // The lowest integer divided by -1 would trap.
  if (b == -1) return static_cast<std::int32_t>(0U - static_cast<std::uint32_t>(a));
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

/// Returns `use(formula)`, where `formula(a, b, c)` computes an instruction. A device so chooses
/// once, outside its loop over elements. Loads and constants are the device's own to carry out.
template <class T, class Use>
LOCKSTEP_HOST_DEVICE auto with_formula(kernels::Opcode opcode, Use use) {
  using enum kernels::Opcode;
  using Integers = IntegersOf<T>;
  using Int = std::int32_t;
  using Unsigned = std::uint32_t;
  // clang-format off
  switch (opcode) {
    case select: return use([](T a, T b, T c) { return std::bit_cast<Integers>(a) != 0 ? b : c; });

    case add: return use([](T a, T b, T) { return a + b; });
    case subtract: return use([](T a, T b, T) { return a - b; });
    case multiply: return use([](T a, T b, T) { return a * b; });
    case divide: return use([](T a, T b, T) { return a / b; });
    // If neither comparison holds, an argument is a NaN, which a + b returns.
    case minimum: return use([](T a, T b, T) { return a < b ? a : b <= a ? b : a + b; });
    case maximum: return use([](T a, T b, T) { return a > b ? a : b >= a ? b : a + b; });
    case pow: return use([](T a, T b, T) {
      return each_lane<float>(a, b, [](float x, float y) { return std::pow(x, y); }); });
    case atan2: return use([](T a, T b, T) {
      return each_lane<float>(a, b, [](float y, float x) { return std::atan2(y, x); }); });
    case remainder: return use([](T a, T b, T) {
      return each_lane<float>(a, b, [](float x, float y) { return floored_remainder(x, y); }); });
    case abs: return use([](T a, T, T) { return absolute(a); });
    case floor: return use([](T a, T, T) { return round_down(a); });
    case round: return use([](T a, T, T) { return round_to_even(a); });
    case sqrt: return use([](T a, T, T) { return square_root(a); });
    case exp: return use([](T a, T, T) { return exponential(a); });
    case expm1: return use([](T a, T, T) { return exponential_minus_1(a); });
    case log: return use([](T a, T, T) { return logarithm(a); });
    case log1p: return use([](T a, T, T) { return logarithm_of_1_plus(a); });
    case sin: return use([](T a, T, T) { return sine(a); });
    case cos: return use([](T a, T, T) { return cosine(a); });
    case erf: return use([](T a, T, T) { return error_function(a); });
    case tanh: return use([](T a, T, T) { return Tanh::forward(a); });
    case sigmoid: return use([](T a, T, T) { return Sigmoid::forward(a); });
    case relu: return use([](T a, T, T) { return Relu::forward(a); });
    case gelu: return use([](T a, T, T) { return Gelu::forward(a); });
    case gelu_tanh: return use([](T a, T, T) { return GeluTanh::forward(a); });
    case silu: return use([](T a, T, T) { return Silu::forward(a); });
    case relu_backward: return use([](T a, T b, T) { return Relu::backward(a, b); });
    case gelu_backward: return use([](T a, T b, T) { return Gelu::backward(a, b); });
    case gelu_tanh_backward: return use([](T a, T b, T) { return GeluTanh::backward(a, b); });
    case silu_backward: return use([](T a, T b, T) { return Silu::backward(a, b); });

    case equal: return use([](T a, T b, T) { return truth<T>(a == b); });
    case less: return use([](T a, T b, T) { return truth<T>(a < b); });
    case less_or_equal: return use([](T a, T b, T) { return truth<T>(a <= b); });
    case to_integer: return use([](T a, T, T) {
      return each_lane<float>(a, a, [](float x, float) { return saturated(x); }); });

    case integer_add: return use([](T a, T b, T) {
      return each_lane<Unsigned>(a, b, [](Unsigned x, Unsigned y) { return x + y; }); });
    case integer_subtract: return use([](T a, T b, T) {
      return each_lane<Unsigned>(a, b, [](Unsigned x, Unsigned y) { return x - y; }); });
    case integer_multiply: return use([](T a, T b, T) {
      return each_lane<Unsigned>(a, b, [](Unsigned x, Unsigned y) { return x * y; }); });
    case integer_floor_divide: return use([](T a, T b, T) {
      return each_lane<Int>(a, b, [](Int x, Int y) { return floored_quotient(x, y); }); });
    case integer_equal: return use([](T a, T b, T) {
      return truth<T>(std::bit_cast<Integers>(a) == std::bit_cast<Integers>(b)); });
    case integer_less: return use([](T a, T b, T) {
      return truth<T>(std::bit_cast<Integers>(a) < std::bit_cast<Integers>(b)); });
    case to_float: return use([](T a, T, T) {
      return each_lane<Int>(a, a, [](Int x, Int) { return static_cast<float>(x); }); });

    case load:
    case constant: break;
  }
  // clang-format on
  return use([](T a, T, T) { return a; });
}

}  // namespace lockstep::formulas
