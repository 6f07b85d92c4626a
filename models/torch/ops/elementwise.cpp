// Arithmetic, comparisons and activations.
#include <cmath>
#include <limits>
#include <numbers>

#include "core/fail.hpp"
#include "models/torch/call.hpp"

namespace lockstep::models::pt2 {
namespace {

using namespace nn;

constexpr float infinity = std::numeric_limits<float>::infinity();

void add_unary(Rules& rules, std::string_view names, Value (*function)(Value)) {
  add(rules, names, [function](Call& call) { return function(call.operand()); });
}

void add_binary(Rules& rules, std::string_view names, Value (*function)(const Term&, const Term&)) {
  add(rules, names,
      [function](Call& call) { return function(call.term("self"), call.term("other")); });
}

template <class Compare>
void add_comparison(Rules& rules, std::string_view names, Compare compare) {
  add(rules, names, [=](Call& call) { return compare(call.term("self"), call.term("other")); });
}

/// The bitwise operations are the logical ones, as long as they take booleans.
void add_logic(Rules& rules, std::string_view names, Mask (*function)(Value, Value)) {
  add(rules, names, [function](Call& call) {
    if (call.result().dtype != DType::u8) reject("works on the bits of integers");
    return function(cast(call.value("self"), DType::u8), cast(call.value("other"), DType::u8));
  });
}

/// A factor of 1 records nothing, so that a plain addition can join the layer before it.
Term times(Call& call, std::string_view operand, std::string_view factor) {
  if (call.number(factor, 1) == 1) return call.term(operand);
  return call.value(operand) * call.term(factor);
}

Value truncated(Value x) {
  return where(x < 0, ceil(x), floor(x));
}

Value truncated_quotient(Value a, Value b) {
  if (a.type().dtype == DType::f32 || b.type().dtype == DType::f32) return truncated(a / b);
  return floor_divide(abs(a), abs(b)) * sign(a) * sign(b);
}

Value divide(Call& call) {
  const std::string rounding = call.text("rounding_mode");
  if (rounding == "trunc") return truncated_quotient(call.value("self"), call.value("other"));
  if (rounding == "floor") return floor_divide(call.term("self"), call.term("other"));
  return call.term("self") / call.term("other");
}

Value power(Call& call) {
  const Value raised = pow(call.term("self"), call.term("exponent"));
  return call.result().dtype == DType::f32 ? raised : round(raised);
}

Value clamp_to(Call& call) {
  Value x = call.operand();
  if (call.has("min")) x = where(x < call.term("min"), call.term("min"), x);
  if (call.has("max")) x = where(x > call.term("max"), call.term("max"), x);
  return x;
}

Value replace_non_finite(Call& call) {
  constexpr double largest = std::numeric_limits<float>::max();
  const Value x = call.operand();
  const Value limited = where(x == infinity, call.number("posinf", largest),
                              where(x == -infinity, call.number("neginf", -largest), x));
  return where(isnan(x), call.number("nan", 0), limited);
}

Value is_close(Call& call) {
  const Value a = call.operand();
  const Value b = call.operand("other");
  const Value bound = call.number("atol", 1e-8) + call.number("rtol", 1e-5) * abs(b);
  const Mask close = (a == b) | (isfinite(a - b) & (abs(a - b) <= bound));
  return call.flag("equal_nan") ? close | (isnan(a) & isnan(b)) : close;
}

Value scaled_elu(Value x, double alpha, double scale, double input_scale) {
  const Mask positive = x > 0;
  return scale * where(positive, x, alpha * expm1(where(positive, 0, x) * input_scale));
}

Value parametric_relu(Call& call) {
  const Traced x = call.tensor();
  const Traced slopes = call.tensor("weight");
  // There is one slope, or one for each channel.
  Dims sizes(std::max(x.rank() - 1, 0), 1);
  if (!sizes.empty()) sizes[0] = elements_of(slopes.sizes());
  const Value input = call.operand(x);
  return where(input > 0, input, input * call.operand(slopes.reshaped(sizes)));
}

void add_arithmetic(Rules& rules) {
  add(rules, "add", [](Call& call) { return call.term("self") + times(call, "other", "alpha"); });
  add(rules, "sub subtract",
      [](Call& call) { return call.term("self") - times(call, "other", "alpha"); });
  add(rules, "rsub", [](Call& call) { return call.term("other") - times(call, "self", "alpha"); });
  add_binary(rules, "mul multiply", [](const Term& a, const Term& b) { return a * b; });
  add(rules, "div divide true_divide", divide);
  add_binary(rules, "floor_divide", floor_divide);
  add_binary(rules, "remainder", [](const Term& a, const Term& b) { return a % b; });
  add(rules, "fmod", [](Call& call) {
    const Value a = call.value("self");
    return sign(a) * (abs(a) % abs(call.value("other")));
  });
  add(rules, "pow float_power", power);
  add_binary(rules, "minimum", minimum);
  add_binary(rules, "maximum", maximum);
  add(rules, "clamp clip clamp_min clamp_max", clamp_to);
  add(rules, "lerp", [](Call& call) {
    return call.operand() + call.term("weight") * (call.operand("end") - call.operand());
  });
  add(rules, "addcmul", [](Call& call) {
    return call.operand() + times(call, "tensor1", "value") * call.operand("tensor2");
  });
  add(rules, "addcdiv", [](Call& call) {
    return call.operand() + times(call, "tensor1", "value") / call.operand("tensor2");
  });
  add_unary(rules, "neg negative", [](Value x) { return -x; });
  add_unary(rules, "reciprocal", [](Value x) { return 1 / x; });
  add_unary(rules, "abs absolute", abs);
  add_unary(rules, "sign sgn", sign);
  add_unary(rules, "floor", floor);
  add_unary(rules, "ceil", ceil);
  add_unary(rules, "round", round);
  add_unary(rules, "trunc fix", truncated);
  add_unary(rules, "frac", [](Value x) { return x - truncated(x); });
  add_unary(rules, "square", square);
  add_unary(rules, "sqrt", sqrt);
  add_unary(rules, "rsqrt", rsqrt);
}

void add_functions(Rules& rules) {
  using std::numbers::ln10, std::numbers::ln2, std::numbers::pi;
  add_unary(rules, "exp", exp);
  add_unary(rules, "exp2", [](Value x) { return exp(x * ln2); });
  add_unary(rules, "expm1", expm1);
  add_unary(rules, "log", log);
  add_unary(rules, "log2", [](Value x) { return log(x) / ln2; });
  add_unary(rules, "log10", [](Value x) { return log(x) / ln10; });
  add_unary(rules, "log1p", log1p);
  add(rules, "logaddexp", [](Call& call) {
    const Value a = call.operand();
    const Value b = call.operand("other");
    return maximum(a, b) + log1p(exp(-abs(where(a == b, 0, a - b))));
  });
  add(rules, "xlogy", [](Call& call) {
    const Value x = call.value("self");
    return x * log(where((x == 0) & (call.value("other") <= 0), 1, call.term("other")));
  });
  add(rules, "logit", [](Call& call) {
    Value x = call.operand();
    if (call.has("eps")) x = clamp(x, call.number("eps"), 1 - call.number("eps"));
    return log(x / (1 - x));
  });
  add_unary(rules, "sin", sin);
  add_unary(rules, "cos", cos);
  add_unary(rules, "tan", tan);
  add_unary(rules, "asin arcsin", [](Value x) { return atan2(x, sqrt((1 - x) * (1 + x))); });
  add_unary(rules, "acos arccos", [](Value x) { return atan2(sqrt((1 - x) * (1 + x)), x); });
  add_unary(rules, "atan arctan", [](Value x) { return atan2(x, 1); });
  add_binary(rules, "atan2 arctan2", atan2);
  add_unary(rules, "sinh", [](Value x) { return (expm1(x) - expm1(-x)) / 2; });
  add_unary(rules, "cosh", [](Value x) { return (exp(x) + exp(-x)) / 2; });
  add_unary(rules, "tanh", tanh);
  add_unary(rules, "asinh arcsinh", [](Value x) {
    const Value side = where(x < 0, -1, 1);
    return side * log1p(side * x + square(x) / (1 + sqrt(1 + square(x))));
  });
  add_unary(rules, "acosh arccosh", [](Value x) { return log(x + sqrt((x - 1) * (x + 1))); });
  add_unary(rules, "atanh arctanh", [](Value x) { return (log1p(x) - log1p(-x)) / 2; });
  add_binary(rules, "hypot", [](const Term& a, const Term& b) { return sqrt(a * a + b * b); });
  add_unary(rules, "deg2rad", [](Value x) { return x * (pi / 180); });
  add_unary(rules, "rad2deg", [](Value x) { return x * (180 / pi); });
  add_unary(rules, "erf special_erf", erf);
  add_unary(rules, "erfc special_erfc", [](Value x) { return 1 - erf(x); });
}

void add_conditions(Rules& rules) {
  add_comparison(rules, "eq", std::equal_to());
  add_comparison(rules, "ne not_equal", std::not_equal_to());
  add_comparison(rules, "lt less", std::less());
  add_comparison(rules, "le less_equal", std::less_equal());
  add_comparison(rules, "gt greater", std::greater());
  add_comparison(rules, "ge greater_equal", std::greater_equal());
  add_logic(rules, "logical_and bitwise_and __and__", [](Value a, Value b) { return a & b; });
  add_logic(rules, "logical_or bitwise_or __or__", [](Value a, Value b) { return a | b; });
  add_logic(rules, "logical_xor bitwise_xor __xor__", [](Value a, Value b) { return a ^ b; });
  add_unary(rules, "logical_not", [](Value x) -> Value { return x == 0; });
  add_unary(rules, "bitwise_not",
            [](Value x) { return x.type().dtype == DType::u8 ? ~x : -1 - x; });
  add_unary(rules, "isnan", [](Value x) -> Value { return isnan(x); });
  add_unary(rules, "isfinite", [](Value x) -> Value { return isfinite(x); });
  add_unary(rules, "isinf", [](Value x) -> Value { return abs(x) == infinity; });
  add_unary(rules, "isposinf", [](Value x) -> Value { return x == infinity; });
  add_unary(rules, "isneginf", [](Value x) -> Value { return x == -infinity; });
  add(rules, "isclose", is_close);
  add(rules, "nan_to_num", replace_non_finite);
  add(rules, "where", [](Call& call) {
    return where(call.operand("condition"), call.term("self"), call.term("other"));
  });
  add(rules, "masked_fill",
      [](Call& call) { return where(call.operand("mask"), call.term("value"), call.operand()); });
}

void add_activations(Rules& rules) {
  add_unary(rules, "relu", relu);
  add_unary(rules, "sigmoid special_expit", sigmoid);
  add_unary(rules, "silu", silu);
  add_unary(rules, "mish", mish);
  add_unary(rules, "hardsigmoid", hardsigmoid);
  add_unary(rules, "hardswish", hardswish);
  add_unary(rules, "log_sigmoid", log_sigmoid);
  add(rules, "gelu", [](Call& call) {
    return (call.text("approximate") == "tanh" ? gelu_tanh : gelu)(call.operand());
  });
  add(rules, "leaky_relu", [](Call& call) {
    return leaky_relu(call.operand(), static_cast<float>(call.number("negative_slope", 0.01)));
  });
  add(rules, "prelu", parametric_relu);
  add(rules, "elu", [](Call& call) {
    return scaled_elu(call.operand(), call.number("alpha", 1), call.number("scale", 1),
                      call.number("input_scale", 1));
  });
  add(rules, "celu", [](Call& call) {
    return scaled_elu(call.operand(), call.number("alpha", 1), 1, 1 / call.number("alpha", 1));
  });
  add_unary(rules, "selu",
            [](Value x) { return scaled_elu(x, 1.6732632423543772, 1.0507009873554805, 1); });
  add(rules, "softplus", [](Call& call) {
    const Value x = call.operand();
    const double beta = call.number("beta", 1);
    return where(x * beta > call.number("threshold", 20), x, softplus(x * beta) / beta);
  });
  // Unlike clamp, these have no slope at their bounds.
  const auto between = [](Value x, double low, double high) {
    return where(x <= low, low, where(x >= high, high, x));
  };
  add(rules, "hardtanh", [=](Call& call) {
    return between(call.operand(), call.number("min_val", -1), call.number("max_val", 1));
  });
  add(rules, "relu6", [=](Call& call) { return between(call.operand(), 0, 6); });
  add(rules, "threshold", [](Call& call) {
    return where(call.operand() <= call.term("threshold"), call.term("value"), call.operand());
  });
  add(rules, "hardshrink softshrink", [](Call& call) {
    const Value x = call.operand();
    const double width = call.number("lambd", 0.5);
    return where(abs(x) <= width, 0, call.name() == "softshrink" ? x - width * sign(x) : x);
  });
  add(rules, "glu", [](Call& call) {
    const Traced x = call.tensor();
    const auto halves = chunk(call.example(x), 2, x.example_axis(call.integer("dim", -1)));
    return halves[0] * sigmoid(halves[1]);
  });
}

}  // namespace

void add_elementwise_rules(Rules& rules) {
  add_arithmetic(rules);
  add_functions(rules);
  add_conditions(rules);
  add_activations(rules);
}

}  // namespace lockstep::models::pt2
