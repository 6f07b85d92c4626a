// Arithmetic on values, with PyTorch's names and rules. Shapes and axes are those of one example,
// and a negative axis counts from the end.
//
// A value holds floats (f32), integers (i32) or booleans (u8, where anything but 0 is true).
// Integers and booleans become floats where they meet one, and have no gradient. Shapes broadcast
// as in PyTorch, and a parameter broadcasts over the batch.
#pragma once

#include <concepts>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/tensor.hpp>
#include <lockstep/graph/graph.hpp>

namespace lockstep {

/// An argument of an element-wise function: a value, or a number that stands for every element.
struct Term {
  // NOLINTBEGIN(*-explicit-*): `x + 1` and `maximum(x, 0)` convert their arguments.
  Term(Value given) : value(given) {}
  template <class Number>
  requires std::is_arithmetic_v<Number> Term(Number given)
      : is_number(true), is_integer(std::integral<Number>), number(static_cast<double>(given)) {}
  // NOLINTEND(*-explicit-*)
  /// `!mask` and `a && b` only ask whether values are set. Write `~mask` and `a & b`.
  Term(bool) = delete;

  Value value;
  bool is_number = false;
  bool is_integer = false;
  double number = 0;
};

/// The booleans that a comparison gives. `if (x > 0)` does not compile, since a value holds no
/// numbers while the model is recorded. Use nn::where.
struct LOCKSTEP_API Mask : Value {
  explicit Mask(Value booleans) : Value(booleans) {}
  explicit operator bool() const = delete;
};

LOCKSTEP_API Value operator-(Value x);
LOCKSTEP_API Value operator+(const Term& a, const Term& b);
LOCKSTEP_API Value operator-(const Term& a, const Term& b);
LOCKSTEP_API Value operator*(const Term& a, const Term& b);
/// The quotient is a float, also of two integers.
LOCKSTEP_API Value operator/(const Term& a, const Term& b);
/// The remainder has the sign of `b`, as in Python. That of an integer divided by 0 is 0.
LOCKSTEP_API Value operator%(const Term& a, const Term& b);
LOCKSTEP_API Value& operator+=(Value& a, const Term& b);
LOCKSTEP_API Value& operator-=(Value& a, const Term& b);
LOCKSTEP_API Value& operator*=(Value& a, const Term& b);
LOCKSTEP_API Value& operator/=(Value& a, const Term& b);

LOCKSTEP_API Mask operator==(const Term& a, const Term& b);
LOCKSTEP_API Mask operator!=(const Term& a, const Term& b);
LOCKSTEP_API Mask operator<(const Term& a, const Term& b);
LOCKSTEP_API Mask operator<=(const Term& a, const Term& b);
LOCKSTEP_API Mask operator>(const Term& a, const Term& b);
LOCKSTEP_API Mask operator>=(const Term& a, const Term& b);
/// And, or, exclusive or and not, of booleans.
LOCKSTEP_API Mask operator&(Value a, Value b);
LOCKSTEP_API Mask operator|(Value a, Value b);
LOCKSTEP_API Mask operator^(Value a, Value b);
LOCKSTEP_API Mask operator~(Value x);

namespace nn {

// Element by element. A chain of these is one pass over memory, forward and backward.

/// These three are `a + b`, `a * b` and `x * factor`.
LOCKSTEP_API Value add(Value a, Value b);
LOCKSTEP_API Value multiply(Value a, Value b);
LOCKSTEP_API Value scale(Value x, float factor);
/// The quotient, rounded down. That of an integer divided by 0 is 0.
LOCKSTEP_API Value floor_divide(const Term& a, const Term& b);
/// The power is a float, also of two integers.
LOCKSTEP_API Value pow(const Term& base, const Term& exponent);
/// Equal arguments share the gradient.
LOCKSTEP_API Value minimum(const Term& a, const Term& b);
LOCKSTEP_API Value maximum(const Term& a, const Term& b);
LOCKSTEP_API Value clamp(Value x, const Term& low, const Term& high);
/// `a` where the condition is not 0, and `b` elsewhere.
LOCKSTEP_API Value where(Value condition, const Term& a, const Term& b);
LOCKSTEP_API Mask isnan(Value x);
LOCKSTEP_API Mask isfinite(Value x);

LOCKSTEP_API Value abs(Value x);
LOCKSTEP_API Value sign(Value x);
LOCKSTEP_API Value floor(Value x);
LOCKSTEP_API Value ceil(Value x);
/// Halves go to the even neighbour.
LOCKSTEP_API Value round(Value x);
LOCKSTEP_API Value square(Value x);
LOCKSTEP_API Value sqrt(Value x);
LOCKSTEP_API Value rsqrt(Value x);
LOCKSTEP_API Value exp(Value x);
LOCKSTEP_API Value expm1(Value x);
LOCKSTEP_API Value log(Value x);
LOCKSTEP_API Value log1p(Value x);
LOCKSTEP_API Value sin(Value x);
LOCKSTEP_API Value cos(Value x);
LOCKSTEP_API Value tan(Value x);
LOCKSTEP_API Value atan2(const Term& y, const Term& x);
LOCKSTEP_API Value erf(Value x);
LOCKSTEP_API Value tanh(Value x);
LOCKSTEP_API Value sigmoid(Value x);

/// Converts to f32, to i32 (towards 0, and 0 for a NaN) or to booleans (u8).
LOCKSTEP_API Value cast(Value x, DType dtype);
/// The same numbers, through which no gradient flows.
LOCKSTEP_API Value detach(Value x);

// Reductions

/// One axis, or several as in `{1, 2}`.
struct Axes {
  // NOLINTBEGIN(*-explicit-*)
  Axes(int axis) : list{axis} {}
  Axes(std::initializer_list<int> axes) : list(axes) {}
  Axes(std::vector<int> axes) : list(std::move(axes)) {}
  // NOLINTEND(*-explicit-*)

  std::vector<int> list;
};

/// Given to a reduction, it keeps each reduced axis with a size of 1.
inline constexpr bool keepdim = true;

/// The sum of integers or booleans is an i32.
LOCKSTEP_API Value sum(Value x, const Axes& axes, bool keep = false);
LOCKSTEP_API Value mean(Value x, const Axes& axes, bool keep = false);
/// The sum and the mean of all elements of one example.
LOCKSTEP_API Value sum(Value x);
LOCKSTEP_API Value mean(Value x);
/// The squared deviations are divided by their count less `correction`, as in torch.var.
LOCKSTEP_API Value var(Value x, const Axes& axes, bool keep = false, int correction = 1);
/// Equal extremes share the gradient.
LOCKSTEP_API Value amax(Value x, const Axes& axes, bool keep = false);
LOCKSTEP_API Value amin(Value x, const Axes& axes, bool keep = false);
/// The index (i32) of the first largest or smallest element. A NaN counts as that.
LOCKSTEP_API Value argmax(Value x, int axis, bool keep = false);
LOCKSTEP_API Value argmin(Value x, int axis, bool keep = false);
LOCKSTEP_API Mask any(Value x, const Axes& axes, bool keep = false);
LOCKSTEP_API Mask all(Value x, const Axes& axes, bool keep = false);
LOCKSTEP_API Value logsumexp(Value x, const Axes& axes, bool keep = false);
LOCKSTEP_API Value cumsum(Value x, int axis);
LOCKSTEP_API Value softmax(Value x, int axis = -1);
LOCKSTEP_API Value log_softmax(Value x, int axis = -1);

// Products

/// [..., m, k] times [..., k, n]. The leading dimensions broadcast, and either may be a vector [k].
LOCKSTEP_API Value matmul(Value a, Value b);
/// A product in Einstein's notation, such as "hqd,hkd->hqk". The batch has no letter.
LOCKSTEP_API Value einsum(std::string_view equation, Value a, Value b);

// Values that depend on no input

/// The same numbers for every example. Unlike a buffer, they are not saved with the weights. Floats
/// become f32, and integers other than u8 become i32.
LOCKSTEP_API Value constant(Graph& graph, const Tensor& values);
/// One number in a shape. It is an i32 if `number` is an integer.
LOCKSTEP_API Value full(Graph& graph, const Shape& shape, const Term& number);
/// The integers from 0 to `count - 1`.
LOCKSTEP_API Value arange(Graph& graph, std::int64_t count);

/// Numbers for each example, uniform in [0, 1) or standard normal. They are a function of the
/// seed, the name, the epoch and the example's id, so give each use its own name.
LOCKSTEP_API Value rand(std::string_view name, Graph& graph, const Shape& shape);
LOCKSTEP_API Value randn(std::string_view name, Graph& graph, const Shape& shape);

}  // namespace nn
}  // namespace lockstep
