// Element-wise arithmetic, comparisons and logic. Each function records one Map, and has no
// backward rule of its own: graph/expression.cpp has those of the instructions.
#include <algorithm>
#include <cmath>
#include <limits>

#include <lockstep/nn/math.hpp>

#include "core/fail.hpp"
#include "graph/map.hpp"
#include "nn/rules.hpp"

namespace lockstep {
namespace nn {
namespace {

using kernels::Opcode;

DType dtype_of(const Term& term) {
  if (!term.is_number) return term.value.type().dtype;
  const bool fits = std::abs(term.number) <= std::numeric_limits<std::int32_t>::max();
  return term.is_integer && fits ? DType::i32 : DType::f32;
}

/// The type in which two terms meet.
DType common_type(const Term& a, const Term& b) {
  return is_floating(dtype_of(a)) || is_floating(dtype_of(b)) ? DType::f32 : DType::i32;
}

Expression is_zero(Expression integer) {
  return compute(Opcode::integer_equal, integer, 0);
}

/// A term, and the type to which a formula wants it converted. As u8, it is 0 or 1.
struct Argument {
  Term term;
  DType as;
};

Expression converted(Expression word, DType from, DType to) {
  if (to == DType::u8) return is_zero(is_floating(from) ? is_equal(word, 0.0F) : is_zero(word));
  if (is_floating(from) == is_floating(to)) return word;
  return compute(is_floating(to) ? Opcode::to_float : Opcode::to_integer, word);
}

/// Checks and broadcasts the arguments, and records the formula of the converted ones.
Value map(std::string_view name, const std::vector<Argument>& arguments, DType result,
          const Formula& formula) {
  std::vector<Value> values;
  for (const auto& [term, as] : arguments) {
    if (term.is_number) continue;
    require_numbers(name, term.value);
    values.push_back(term.value);
  }
  if (values.empty()) reject("{}: expected a Value among the arguments, found only numbers", name);
  const bool per_example =
      std::ranges::any_of(values, [](Value value) { return value.type().per_example; });
  const ValueType type{result, common_shape(name, values), per_example};
  return record_map(values[0].graph(), std::string(name), values, type, [&](auto loads) {
    std::vector<Expression> words;
    for (auto load = loads.begin(); const auto& [term, as] : arguments) {
      const Expression number = is_floating(as) || !term.is_integer
                                    ? Expression(static_cast<float>(term.number))
                                    : Expression(static_cast<std::int32_t>(term.number));
      words.push_back(term.is_number ? loads[0].writer->own(number)
                                     : converted(*load++, dtype_of(term), as));
    }
    return formula(words);
  });
}

Value of_floats(std::string_view name, Opcode opcode, const Term& a, const Term& b) {
  return map(name, {{a, DType::f32}, {b, DType::f32}}, DType::f32,
             [=](auto x) { return compute(opcode, x[0], x[1]); });
}

/// An operation that keeps integers integers.
template <class OfFloats, class OfIntegers>
Value arithmetic(std::string_view name, const Term& a, const Term& b, OfFloats of_floats,
                 OfIntegers of_integers) {
  const DType type = common_type(a, b);
  return map(name, {{a, type}, {b, type}}, type, [&](auto x) {
    return type == DType::f32 ? of_floats(x[0], x[1]) : of_integers(x[0], x[1]);
  });
}

auto instruction(Opcode opcode) {
  return [opcode](Expression a, Expression b) { return compute(opcode, a, b); };
}

template <class OfFloats, class OfIntegers>
Mask compare(std::string_view name, const Term& a, const Term& b, OfFloats of_floats,
             OfIntegers of_integers) {
  const DType type = common_type(a, b);
  return Mask(map(name, {{a, type}, {b, type}}, DType::u8, [&](auto x) {
    return type == DType::f32 ? of_floats(x[0], x[1]) : of_integers(x[0], x[1]);
  }));
}

Mask logic(std::string_view name, Value a, Value b, Expression (*formula)(Expression, Expression)) {
  for (const Value x : {a, b}) {
    if (x.type().dtype == DType::u8) continue;
    reject("{}: expected booleans (u8), found {}. Compare it with 0 first.{}", name,
           to_string(x.type()), origins_of({x}));
  }
  return Mask(map(name, {{a, DType::u8}, {b, DType::u8}}, DType::u8,
                  [=](auto x) { return formula(x[0], x[1]); }));
}

/// Rounding leaves integers as they are.
Value rounded(std::string_view name, Value x, const std::function<Expression(Expression)>& how) {
  return x.type().dtype == DType::f32 ? map_floats(name, x, how) : cast(x, DType::i32);
}

}  // namespace

Value map_floats(std::string_view name, Value x,
                 const std::function<Expression(Expression)>& formula) {
  return map(name, {{x, DType::f32}}, DType::f32, [&](auto words) { return formula(words[0]); });
}

Value map_floats(std::string_view name, Value x, kernels::Opcode opcode) {
  return map_floats(name, x, [=](Expression word) { return compute(opcode, word); });
}

Value add(Value a, Value b) {
  return a + b;
}

Value multiply(Value a, Value b) {
  return a * b;
}

Value scale(Value x, float factor) {
  return x * factor;
}

Value floor_divide(const Term& a, const Term& b) {
  // The quotient itself may be rounded up to a whole number, as that of 1 and 0.1 is.
  const auto of_floats = [](Expression x, Expression y) {
    const Expression rest = choose(is_equal(y, 0.0F), 0.0F, compute(Opcode::remainder, x, y));
    return compute(Opcode::round, (x - rest) / y);
  };
  return arithmetic("floor_divide", a, b, of_floats, instruction(Opcode::integer_floor_divide));
}

Value pow(const Term& base, const Term& exponent) {
  // The usual exponents have formulas that are many times faster than the general one.
  if (exponent.is_number && !base.is_number) {
    const Value x = cast(base.value, DType::f32);
    if (exponent.number == 1) return x;
    if (exponent.number == 2) return square(x);
    if (exponent.number == 3) return square(x) * x;
    if (exponent.number == 4) return square(square(x));
    if (exponent.number == -1) return 1 / x;
    if (exponent.number == 0.5) return sqrt(x);
    if (exponent.number == -0.5) return rsqrt(x);
  }
  return of_floats("pow", Opcode::pow, base, exponent);
}

Value minimum(const Term& a, const Term& b) {
  return arithmetic("minimum", a, b, instruction(Opcode::minimum), [](Expression x, Expression y) {
    return choose(compute(Opcode::integer_less, x, y), x, y);
  });
}

Value maximum(const Term& a, const Term& b) {
  return arithmetic("maximum", a, b, instruction(Opcode::maximum), [](Expression x, Expression y) {
    return choose(compute(Opcode::integer_less, x, y), y, x);
  });
}

Value clamp(Value x, const Term& low, const Term& high) {
  const Value raised = where(x < low, low, x);
  return where(raised > high, high, raised);
}

Value where(Value condition, const Term& a, const Term& b) {
  const bool booleans = dtype_of(a) == DType::u8 && dtype_of(b) == DType::u8;
  const DType type = common_type(a, b);
  // `choose` takes any integer but 0 for true.
  const DType test = is_floating(condition.type().dtype) ? DType::u8 : DType::i32;
  return map("where", {{condition, test}, {a, type}, {b, type}}, booleans ? DType::u8 : type,
             [](auto x) { return choose(x[0], x[1], x[2]); });
}

Mask isnan(Value x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

Mask isfinite(Value x) {
  return abs(x) < std::numeric_limits<float>::infinity();
}

Value abs(Value x) {
  return x.type().dtype == DType::f32 ? map_floats("abs", x, Opcode::abs) : maximum(x, -x);
}

Value sign(Value x) {
  if (x.type().dtype != DType::f32) return clamp(x, -1, 1);
  // Rounding changes nothing, but gives the result a gradient of 0.
  return map_floats("sign", x, [](Expression a) { return compute(Opcode::round, sign_of(a)); });
}

Value floor(Value x) {
  return rounded("floor", x, [](Expression a) { return compute(Opcode::floor, a); });
}

Value ceil(Value x) {
  return rounded("ceil", x, [](Expression a) { return -compute(Opcode::floor, -a); });
}

Value round(Value x) {
  return rounded("round", x, [](Expression a) { return compute(Opcode::round, a); });
}

Value square(Value x) {
  return x * x;
}

Value sqrt(Value x) {
  return map_floats("sqrt", x, Opcode::sqrt);
}

Value rsqrt(Value x) {
  return map_floats("rsqrt", x, [](Expression a) { return 1.0F / compute(Opcode::sqrt, a); });
}

Value exp(Value x) {
  return map_floats("exp", x, Opcode::exp);
}

Value expm1(Value x) {
  return map_floats("expm1", x, Opcode::expm1);
}

Value log(Value x) {
  return map_floats("log", x, Opcode::log);
}

Value log1p(Value x) {
  return map_floats("log1p", x, Opcode::log1p);
}

Value sin(Value x) {
  return map_floats("sin", x, Opcode::sin);
}

Value cos(Value x) {
  return map_floats("cos", x, Opcode::cos);
}

Value tan(Value x) {
  return sin(x) / cos(x);
}

Value atan2(const Term& y, const Term& x) {
  return of_floats("atan2", Opcode::atan2, y, x);
}

Value erf(Value x) {
  return map_floats("erf", x, Opcode::erf);
}

Value tanh(Value x) {
  return map_floats("tanh", x, Opcode::tanh);
}

Value sigmoid(Value x) {
  return map_floats("sigmoid", x, Opcode::sigmoid);
}

Value cast(Value x, DType dtype) {
  if (dtype != DType::f32 && dtype != DType::i32 && dtype != DType::u8) {
    reject("cast: a value holds f32, i32 or booleans (u8), not {}", to_string(dtype));
  }
  if (x.type().dtype == dtype) return x;
  return map("cast", {{x, dtype}}, dtype, [](auto words) { return words[0]; });
}

Value detach(Value x) {
  return record<Detach>(x.shape().rank(), {x});
}

}  // namespace nn

Value operator-(Value x) {
  return x * -1;
}

Value operator+(const Term& a, const Term& b) {
  using namespace nn;
  return arithmetic("add", a, b, instruction(Opcode::add), instruction(Opcode::integer_add));
}

Value operator-(const Term& a, const Term& b) {
  using namespace nn;
  return arithmetic("subtract", a, b, instruction(Opcode::subtract),
                    instruction(Opcode::integer_subtract));
}

Value operator*(const Term& a, const Term& b) {
  using namespace nn;
  return arithmetic("multiply", a, b, instruction(Opcode::multiply),
                    instruction(Opcode::integer_multiply));
}

Value operator/(const Term& a, const Term& b) {
  return nn::of_floats("divide", kernels::Opcode::divide, a, b);
}

Value operator%(const Term& a, const Term& b) {
  using namespace nn;
  const auto of_integers = [](Expression x, Expression y) {
    const Expression whole =
        compute(Opcode::integer_multiply, compute(Opcode::integer_floor_divide, x, y), y);
    return choose(y, compute(Opcode::integer_subtract, x, whole), 0);
  };
  return arithmetic("remainder", a, b, instruction(Opcode::remainder), of_integers);
}

Value& operator+=(Value& a, const Term& b) {
  return a = a + b;
}

Value& operator-=(Value& a, const Term& b) {
  return a = a - b;
}

Value& operator*=(Value& a, const Term& b) {
  return a = a * b;
}

Value& operator/=(Value& a, const Term& b) {
  return a = a / b;
}

Mask operator==(const Term& a, const Term& b) {
  using namespace nn;
  return compare("equal", a, b, is_equal, instruction(Opcode::integer_equal));
}

Mask operator!=(const Term& a, const Term& b) {
  return ~(a == b);
}

Mask operator<(const Term& a, const Term& b) {
  using namespace nn;
  return compare("less", a, b, is_less, instruction(Opcode::integer_less));
}

Mask operator<=(const Term& a, const Term& b) {
  using namespace nn;
  return compare(
      "less or equal", a, b, instruction(Opcode::less_or_equal),
      [](Expression x, Expression y) { return is_zero(compute(Opcode::integer_less, y, x)); });
}

Mask operator>(const Term& a, const Term& b) {
  return b < a;
}

Mask operator>=(const Term& a, const Term& b) {
  return b <= a;
}

Mask operator&(Value a, Value b) {
  return nn::logic("and", a, b, [](Expression x, Expression y) { return choose(x, y, 0); });
}

Mask operator|(Value a, Value b) {
  return nn::logic("or", a, b, [](Expression x, Expression y) { return choose(x, 1, y); });
}

Mask operator^(Value a, Value b) {
  return nn::logic("exclusive or", a, b,
                   [](Expression x, Expression y) { return choose(x, nn::is_zero(y), y); });
}

Mask operator~(Value x) {
  return nn::logic("not", x, x, [](Expression word, Expression) { return nn::is_zero(word); });
}

}  // namespace lockstep
