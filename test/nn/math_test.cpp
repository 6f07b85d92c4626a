// The element-wise functions, the activations and the random numbers.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/losses.hpp>
#include <lockstep/nn/ops.hpp>

#include "nn/layer_check.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double no_number = std::numeric_limits<double>::quiet_NaN();

struct Unary {
  const char* name;
  Value (*record)(Value);
  double (*reference)(double);
  double low = -4;
  double high = 4;
};

double logistic(double x) {
  return 1 / (1 + std::exp(-x));
}

double soft_plus(double x) {
  return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
}

const std::vector<Unary> functions{
    {"negate", [](Value x) { return -x; }, [](double x) { return -x; }},
    {"abs", nn::abs, std::fabs},
    {"sign", nn::sign, [](double x) { return x > 0 ? 1.0 : (x < 0 ? -1.0 : x); }},
    {"floor", nn::floor, std::floor},
    {"ceil", nn::ceil, std::ceil},
    {"round", nn::round, std::nearbyint},
    {"square", nn::square, [](double x) { return x * x; }},
    {"sqrt", nn::sqrt, std::sqrt, 0.01, 9},
    {"rsqrt", nn::rsqrt, [](double x) { return 1 / std::sqrt(x); }, 0.01, 9},
    {"exp", nn::exp, std::exp},
    {"expm1", nn::expm1, std::expm1},
    {"log", nn::log, std::log, 0.01, 9},
    {"log1p", nn::log1p, std::log1p, -0.9, 3},
    {"sin", nn::sin, std::sin, -50, 50},
    {"cos", nn::cos, std::cos, -50, 50},
    {"tan", nn::tan, std::tan, -1.4, 1.4},
    {"erf", nn::erf, std::erf},
    {"tanh", nn::tanh, std::tanh},
    {"sigmoid", nn::sigmoid, logistic}};

const std::vector<Unary> activations{
    {"relu", nn::relu, [](double x) { return std::max(x, 0.0); }},
    {"leaky_relu", [](Value x) { return nn::leaky_relu(x, 0.25F); },
     [](double x) { return x > 0 ? x : x / 4; }},
    {"elu", [](Value x) { return nn::elu(x, 1.5F); },
     [](double x) { return x > 0 ? x : 1.5 * std::expm1(x); }},
    {"gelu", nn::gelu, [](double x) { return x * std::erfc(-x / std::numbers::sqrt2) / 2; }},
    {"gelu_tanh", nn::gelu_tanh,
     [](double x) {
       return x * logistic(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x));
     }},
    {"silu", nn::silu, [](double x) { return x * logistic(x); }},
    {"softplus", nn::softplus, soft_plus},
    {"log_sigmoid", nn::log_sigmoid, [](double x) { return -soft_plus(-x); }},
    {"mish", nn::mish, [](double x) { return x * std::tanh(soft_plus(x)); }},
    {"hardsigmoid", nn::hardsigmoid, [](double x) { return std::clamp(x / 6 + 0.5, 0.0, 1.0); }},
    {"hardswish", nn::hardswish, [](double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); }}};

LayerCase case_of(const Unary& function, const Operand& operand) {
  return {.operands = {operand},
          .record = [=](const Values& x) { return function.record(x[0]); },
          .reference = [=](const Arrays& x) { return each(x[0], function.reference); }};
}

/// Every example has these numbers.
Operand given(const std::vector<double>& numbers, DType dtype = DType::f32) {
  const Shape shape{std::ssize(numbers)};
  return {.shape = shape, .dtype = dtype, .values = Array(shape, numbers)};
}

/// Checks the gradient of the first operand where differences cannot, as at kinks.
void check_slopes(const std::vector<Operand>& operands,
                  const std::function<Value(const Values&)>& record,
                  const std::vector<double>& results, const std::vector<double>& slopes) {
  const Shape shape = operands[0].shape;
  const LayerRun run =
      check_layer({.operands = operands,
                   .record = record,
                   .reference = [&](const Arrays&) { return Array(shape, results); },
                   .smooth = false});
  check_close(run.gradients[0], run.result_gradient * Array(shape, slopes));
}

struct Binary {
  const char* name;
  Value (*record)(const Term&, const Term&);
  double (*reference)(double, double);
  /// The type of the result for two integers.
  DType of_integers = DType::i32;
  /// Whether the operands are to be positive.
  bool positive = false;
};

template <Mask (*compare)(const Term&, const Term&)>
Value as_value(const Term& a, const Term& b) {
  return compare(a, b);
}

template <class Operator>
double apply_to(double a, double b) {
  return static_cast<double>(Operator()(a, b));
}

const std::vector<Binary> operators{
    {"+", lockstep::operator+, apply_to<std::plus<>>},
    {"-", lockstep::operator-, apply_to<std::minus<>>},
    {"*", lockstep::operator*, apply_to<std::multiplies<>>},
    {"/", lockstep::operator/, apply_to<std::divides<>>, DType::f32, true},
    {"%", lockstep::operator%, [](double a, double b) { return a - b * std::floor(a / b); },
     DType::i32, true},
    {"floor_divide", nn::floor_divide, [](double a, double b) { return std::floor(a / b); },
     DType::i32, true},
    {"pow", nn::pow, std::pow, DType::f32, true},
    {"atan2", nn::atan2, std::atan2, DType::f32},
    {"minimum", nn::minimum, std::fmin},
    {"maximum", nn::maximum, std::fmax},
    {"==", as_value<(lockstep::operator==)>, apply_to<std::equal_to<>>, DType::u8},
    {"!=", as_value<(lockstep::operator!=)>, apply_to<std::not_equal_to<>>, DType::u8},
    {"<", as_value<(lockstep::operator<)>, apply_to<std::less<>>, DType::u8},
    {"<=", as_value<(lockstep::operator<=)>, apply_to<std::less_equal<>>, DType::u8},
    {">", as_value<(lockstep::operator>)>, apply_to<std::greater<>>, DType::u8},
    {">=", as_value<(lockstep::operator>=)>, apply_to<std::greater_equal<>>, DType::u8}};

}  // namespace

TEST_CASE("The layer check takes parameters, images, shared operands and tallies", "[nn]") {
  check_layer({.operands = {{.shape = {5}}},
               .record = [](const Values& x) { return nn::linear("fc", x[0], 3); },
               .reference =
                   [](const Arrays& x) {
                     return sum_over(x["fc.weight"] * x[0], {1}).reshaped({3}) + x["fc.bias"];
                   }});
  for (const std::int64_t batch : {0, 3}) {
    for (const bool training : {false, true}) {
      check_layer({.operands = {{.shape = {2, 3, 4}, .image = true},
                                {.shape = {3, 1}, .shared = true},
                                {.shape = {4}, .dtype = DType::i32, .high = 5}},
                   .record = [](const Values& x) { return x[0] * x[1] + x[2]; },
                   .reference = [](const Arrays& x) { return x[0] * x[1] + x[2]; },
                   .training = training,
                   .batch = batch});
    }
  }
  check_layer({.operands = {{.shape = {5}}, {.shape = {5}, .differentiable = false}},
               .record = [](const Values& x) { return nn::mse(x[0], x[1]); },
               .reference =
                   [](const Arrays& x) {
                     return Array({2}, {sum_of((x[0] - x[1]) * (x[0] - x[1])), 5});
                   }});
}

TEST_CASE("Each function and activation matches its formula in one kernel each way", "[math]") {
  Choices choose(1);
  for (const auto* list : {&functions, &activations}) {
    for (const Unary& function : *list) {
      INFO(function.name);
      const Operand plain{.shape = {101}, .low = function.low, .high = function.high};
      const LayerRun run = check_layer(case_of(function, plain));
      CHECK(run.forward.size() == 1);
      CHECK(run.backward.size() <= 1);

      Operand operand = choose.operand(choose.shape(choose.between(0, 4)));
      operand.low = function.low;
      operand.high = function.high;
      check_layer(case_of(function, operand));
      check_layer(case_of(function, {.shape = {7}, .dtype = DType::i32, .low = 1, .high = 5}));
    }
  }
}

TEST_CASE("The functions keep infinities and NaNs, and are accurate near 0", "[math]") {
  for (const Unary& function : functions) {
    INFO(function.name);
    LayerCase special =
        case_of(function, given({0, -1, 0.5, 1.5, -2.5, infinity, -infinity, no_number}));
    special.training = false;
    check_layer(special);
    const LayerRun run = check_layer({.operands = {given({1e-3, 1e-6, 1e-12})},
                                      .record = case_of(function, {}).record,
                                      .reference = case_of(function, {}).reference,
                                      .training = false});
    const Array expected = each(run.arguments[0], function.reference);
    check_close(run.result / (expected + 1e-30), expected / (expected + 1e-30), 1e-6);
  }
}

TEST_CASE("Activations and their gradients stay finite far from 0", "[math]") {
  for (const Unary& function : activations) {
    INFO(function.name);
    check_layer(case_of(function, given({-300, -95, -30, 30, 95, 300})));
  }
}

TEST_CASE("Operators broadcast and promote as in PyTorch", "[math]") {
  for (std::uint64_t seed = 0; seed < 8 * operators.size(); ++seed) {
    const Binary& function = operators[seed % operators.size()];
    INFO(function.name);
    Choices choose(seed);
    const Shape shape = choose.shape(choose.between(0, 4));
    std::vector<Operand> operands;
    for (int index = 0; index < 2; ++index) {
      Operand& operand = operands.emplace_back(choose.operand(choose.broadcasting_to(shape)));
      operand.dtype = choose.one_of({DType::f32, DType::f32, DType::f32, DType::i32, DType::u8});
      operand.low = function.positive ? 1 : -3;
      operand.high = 4;
    }
    const LayerRun run = check_layer(
        {.operands = operands,
         .record = [&](const Values& x) { return function.record(x[0], x[1]); },
         .reference = [&](const Arrays& x) { return each(x[0], x[1], function.reference); },
         .seed = seed});
    const bool has_floats = operands[0].dtype == DType::f32 || operands[1].dtype == DType::f32;
    const bool compares = function.of_integers == DType::u8;
    CHECK(run.type.dtype == (has_floats && !compares ? DType::f32 : function.of_integers));
  }
}

TEST_CASE("A number may stand on either side of an operator", "[math]") {
  for (const Binary& function : operators) {
    INFO(function.name);
    for (const DType dtype : {DType::f32, DType::i32}) {
      const Operand operand{.shape = {9}, .dtype = dtype, .low = 1, .high = 5};
      check_layer(
          {.operands = {operand},
           .record = [&](const Values& x) { return function.record(x[0], 3); },
           .reference = [&](const Arrays& x) { return each(x[0], 3, function.reference); }});
      check_layer(
          {.operands = {operand},
           .record = [&](const Values& x) { return function.record(2.5, x[0]); },
           .reference = [&](const Arrays& x) { return each(2.5, x[0], function.reference); }});
    }
  }
  for (const double exponent : {-1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0, 4.0, 5.0}) {
    const auto power = [=](double x) { return std::pow(x, exponent); };
    const bool whole = exponent == std::floor(exponent);
    check_layer({.operands = {given({whole ? -1.5 : 0.25, 0.75, 2})},
                 .record = [&](const Values& x) { return nn::pow(x[0], exponent); },
                 .reference = [&](const Arrays& x) { return each(x[0], power); }});
  }
}

TEST_CASE("Division rounds down, and integers keep all their bits", "[math]") {
  const auto check = [](const Operand& a, const Operand& b,
                        const std::function<Value(const Term&, const Term&)>& record,
                        const std::vector<double>& expected) {
    check_layer({.operands = {a, b},
                 .record = [&](const Values& x) { return record(x[0], x[1]); },
                 .reference = [&](const Arrays&) { return Array(a.shape, expected); },
                 .training = false,
                 .tolerance = 0});
  };
  const auto remainder = [](const Term& a, const Term& b) { return a % b; };
  const Operand a = given({7, -7, 7, -7, 5, 16777217}, DType::i32);
  const Operand b = given({2, 2, -2, -2, 0, 1}, DType::i32);
  check(a, b, nn::floor_divide, {3, -4, -4, 3, 0, 16777217});
  check(a, b, remainder, {1, 1, -1, -1, 0, 0});
  check(a, b, nn::maximum, {7, 2, 7, -2, 5, 16777217});
  const Operand x = given({7.5, -7.5, 7.5, 1, -1});
  const Operand y = given({2, 2, -2, 0, 0});
  check(x, y, nn::floor_divide, {3, -4, -4, infinity, -infinity});
  check(x, y, remainder, {1.5, 0.5, -0.5, no_number, no_number});
  check(given({1}), given({0.1}), nn::floor_divide, {9});
  check(given({1, no_number}), given({no_number, 1}), nn::minimum, {no_number, no_number});
}

TEST_CASE("Gradients at kinks and next to infinite slopes are PyTorch's", "[math]") {
  using X = const Values&;
  const Operand around = given({-4, 0, 4});
  check_slopes({around}, [](X x) { return nn::abs(x[0]); }, {4, 0, 4}, {-1, 0, 1});
  check_slopes({around}, [](X x) { return nn::relu(x[0]); }, {0, 0, 4}, {0, 0, 1});
  check_slopes({around}, [](X x) { return nn::maximum(0, x[0]); }, {0, 0, 4}, {0, 0.5, 1});
  check_slopes({around}, [](X x) { return nn::minimum(x[0], 0); }, {-4, 0, 0}, {1, 0.5, 0});
  check_slopes({around}, [](X x) { return nn::clamp(x[0], 0, 4); }, {0, 0, 4}, {0, 1, 1});
  check_slopes({around}, [](X x) { return nn::pow(x[0], 0); }, {1, 1, 1}, {0, 0, 0});
  check_slopes({around}, [](X x) { return nn::sqrt(nn::relu(x[0])); }, {0, 0, 2}, {0, 0, 0.25});
  check_slopes({around}, [](X x) { return nn::detach(x[0]) * x[0]; }, {16, 0, 16}, {-4, 0, 4});
  const Operand apart = given({-4, 4});
  check_slopes({apart}, [](X x) { return nn::sqrt(nn::maximum(0, x[0])); }, {0, 2}, {0, 0.25});
  check_slopes({apart}, [](X x) { return nn::sqrt(nn::maximum(x[0], 0)); }, {0, 2}, {0, 0.25});
  check_slopes({given({-3, 3})}, [](X x) { return nn::hardsigmoid(x[0]); }, {0, 1}, {0, 0});
  check_slopes({given({0})}, [](X x) { return nn::softplus(x[0]); }, {std::log(2)}, {0.5});
  check_slopes({given({0})}, [](X x) { return nn::atan2(x[0], x[0]); }, {0}, {0});
}

TEST_CASE("where, clamp and logic take operands of any type and shape", "[math]") {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    Choices choose(seed);
    const Shape shape = choose.shape(choose.between(0, 3));
    std::vector<Operand> operands;
    for (int index = 0; index < 3; ++index) {
      Operand& operand = operands.emplace_back(choose.operand(choose.broadcasting_to(shape)));
      operand.dtype = choose.one_of({DType::f32, DType::f32, DType::i32, DType::u8});
    }
    check_layer({.operands = operands,
                 .record = [](const Values& x) { return nn::clamp(x[0], x[1], x[2]); },
                 .reference =
                     [](const Arrays& x) {
                       return each(
                           each(x[0], x[1], [](double a, double b) { return std::max(a, b); }),
                           x[2], [](double a, double b) { return std::min(a, b); });
                     },
                 .seed = seed});
    operands[0].grid = 1;
    operands[0].differentiable = false;
    check_layer({.operands = operands,
                 .record = [](const Values& x) { return nn::where(x[0], x[1], x[2]); },
                 .reference =
                     [](const Arrays& x) {
                       const Array holds = each(x[0], 0, apply_to<std::not_equal_to<>>);
                       return holds * x[1] + (1 - holds) * x[2];
                     },
                 .seed = seed});
  }
  // Any byte but 0 is true.
  check_layer({.operands = {given({0, 0, 2, 255}, DType::u8), given({0, 1, 0, 4}, DType::u8)},
               .record =
                   [](const Values& x) {
                     return nn::stack({x[0] & x[1], x[0] | x[1], x[0] ^ x[1], ~x[0]}, 0);
                   },
               .reference =
                   [](const Arrays&) {
                     return Array({4, 4}, {0, 0, 0, 1, 0, 1, 1, 1, 0, 1, 1, 0, 1, 1, 0, 0});
                   }});
}

TEST_CASE("Casts truncate and saturate, and the tests of numbers find NaNs", "[math]") {
  const auto check = [](const std::function<Value(Value)>& record,
                        const std::vector<double>& expected) {
    check_layer({.operands = {given({-1.75, 0, 0.5, 1e10, -infinity, no_number})},
                 .record = [&](const Values& x) { return record(x[0]); },
                 .reference = [&](const Arrays&) { return Array({6}, expected); },
                 .smooth = false,
                 .tolerance = 0});
  };
  check([](Value x) { return nn::cast(x, DType::i32); }, {-1, 0, 0, INT32_MAX, INT32_MIN, 0});
  check([](Value x) { return nn::cast(x, DType::u8); }, {1, 0, 1, 1, 1, 1});
  check(nn::isnan, {0, 0, 0, 0, 0, 1});
  check(nn::isfinite, {1, 1, 1, 1, 0, 0});
}

TEST_CASE("Constants hold their numbers", "[math]") {
  check_layer({.operands = {{.shape = {2, 3}}},
               .record =
                   [](const Values& x) {
                     Graph& graph = x[0].graph();
                     const Tensor rows({2, 1}, std::vector{0.5, -2.0});
                     return x[0] * nn::constant(graph, rows) + nn::arange(graph, 3) +
                            nn::full(graph, {2, 3}, 7) * nn::full(graph, {}, 0.25);
                   },
               .reference =
                   [](const Arrays& x) {
                     return x[0] * Array({2, 1}, {0.5, -2}) + Array({3}, {0, 1, 2}) + 1.75;
                   }});
}

TEST_CASE("Random numbers are a function of the name and the example", "[math]") {
  const auto numbers = [](const std::string& purpose, const Arrays& x) {
    const Random random(0, Purpose::named(purpose), 0, x.example);
    std::int64_t element = 0;
    return Array::generate(x[0].shape, [&](const Position&) { return random.uniform(element++); });
  };
  const auto kept = [](double number) { return number < 0.25 ? 0 : 1 / 0.75; };
  for (const bool image : {false, true}) {
    const Operand operand{.shape = {3, 2, 5}, .image = image};
    check_layer(
        {.operands = {operand},
         .record = [](const Values& x) { return x[0] * nn::rand("a", x[0].graph(), x[0].shape()); },
         .reference = [&](const Arrays& x) { return x[0] * numbers("rand.a", x); }});
    check_layer(
        {.operands = {operand},
         .record = [](const Values& x) { return nn::dropout("a", x[0], 0.25F); },
         .reference = [&](const Arrays& x) { return x[0] * each(numbers("dropout.a", x), kept); }});
    check_layer({.operands = {operand},
                 .record = [](const Values& x) { return nn::stochastic_depth("a", x[0], 0.25F); },
                 .reference =
                     [&](const Arrays& x) {
                       return x[0] * kept(numbers("stochastic depth.a", x).values[0]);
                     },
                 .batch = 12});
  }
  check_layer({.operands = {{.shape = {4}}},
               .record =
                   [](const Values& x) {
                     return nn::stochastic_depth("a", nn::dropout("a", x[0], 0.5F), 0.5F) + 1;
                   },
               .reference = [](const Arrays& x) { return x[0] + 1; },
               .training = false});
}

TEST_CASE("Normal numbers have the moments of the normal distribution", "[math]") {
  // Each of these means of 30,000 numbers has a standard error below 0.01.
  check_layer({.operands = {{.shape = {1}}},
               .record =
                   [](const Values& x) {
                     const Value z = nn::randn("z", x[0].graph(), {30000});
                     return 1 + nn::stack({nn::mean(z), nn::mean(z * z), nn::mean(z > 1)}, 0);
                   },
               .reference =
                   [](const Arrays&) {
                     return 1 + Array({3}, {0, 1, 0.1587});
                   },
               .training = false,
               .batch = 1,
               .tolerance = 0.01});
}

}  // namespace lockstep::test
