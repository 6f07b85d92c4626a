// Chains of element-wise operations, which become few kernels whatever their wiring.
#include <algorithm>
#include <array>
#include <cmath>

#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/ops.hpp>

#include "nn/layer_check.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

// The functions of a random network, for values and for arrays. Each keeps numbers near 1.

Value squashed(Value x) {
  return nn::tanh(x);
}
Array squashed(const Array& x) {
  return each(x, [](double a) { return std::tanh(a); });
}

Value larger(Value a, Value b) {
  return nn::maximum(a, b);
}
Array larger(const Array& a, const Array& b) {
  return each(a, b, [](double x, double y) { return std::max(x, y); });
}

Value is_positive(Value x) {
  return x > 0;
}
Array is_positive(const Array& x) {
  return each(x, [](double a) { return a > 0 ? 1 : 0; });
}

Value row_means(Value x) {
  return nn::mean(x, -1, nn::keepdim);
}
Array row_means(const Array& x) {
  return mean_over(x, {-1});
}

/// Each step reads any earlier values, so results have several readers inside and outside a chain.
template <class T>
T random_network(std::vector<T> values, std::uint64_t seed, int steps) {
  Choices choose(seed);
  const auto operands = std::ssize(values);
  const auto any = [&] { return values[choose.between(1, std::ssize(values)) - 1]; };
  for (int step = 0; step < steps; ++step) {
    const T a = choose.flip() ? values.back() : any();
    const T b = any();
    // Computed numbers may round to the other side of 0, so conditions read only operands.
    const T mask = is_positive(values[choose.between(1, operands) - 1]);
    const std::array<std::function<T()>, 8> kinds{[&] { return squashed(a); },
                                                  [&] { return 0.5 * a + 0.75 * b; },
                                                  [&] { return squashed(a - b); },
                                                  [&] { return a * squashed(b); },
                                                  [&] { return a / (1 + b * b); },
                                                  [&] { return larger(a, b); },
                                                  [&] { return mask * a + (1 - mask) * b; },
                                                  [&] { return row_means(a); }};
    values.push_back(kinds[choose.between(0, 7)]());
  }
  T result = values.back();
  for (int term = 0; term < 4; ++term) result = result + row_means(any());
  return result;
}

std::vector<Array> operands_of(const Arrays& arrays, std::size_t count) {
  std::vector<Array> operands;
  while (operands.size() < count) operands.push_back(arrays[operands.size()]);
  return operands;
}

/// Checks a function that is written once for values and for arrays.
template <class Function>
LayerRun check_formula(LayerCase layer, const Function& function) {
  layer.record = function;
  layer.reference = [&](const Arrays& x) {
    return function(operands_of(x, layer.operands.size()));
  };
  return check_layer(layer);
}

}  // namespace

TEST_CASE("Random networks of element-wise operations match their formulas", "[fusion]") {
  for (std::uint64_t seed = 0; seed < 120; ++seed) {
    Choices choose(seed);
    // Rows of 16 fill whole vectors, for which a kernel may take a shorter path.
    const Shape shape = choose.shape(choose.between(0, 2), 3).append(choose.one_of({5, 16, 16}));
    LayerCase layer{.operands = {{.shape = shape, .image = choose.flip()}}, .seed = seed};
    for (int count = choose.between(1, 4); count > 0; --count) {
      const Shape own = choose.flip() ? shape : choose.broadcasting_to(shape);
      layer.operands.push_back(choose.operand(own.rank() == 0 ? Shape{1} : own));
      layer.operands.back().differentiable = choose.flip();
    }
    layer.training = seed % 3 != 0;
    if (seed % 4 == 0) layer.options.recompute = Recompute::on;
    const int steps = choose.one_of({4, 10, 30});
    check_formula(layer, [&](const auto& x) { return random_network(x, seed, steps); });
  }
}

TEST_CASE("A chain of ten operations is one kernel forward and one backward", "[fusion]") {
  const LayerRun run =
      check_formula({.operands = {{.shape = {4, 70}}, {.shape = {4, 70}}}}, [](const auto& x) {
        return larger(squashed(2 * x[0] - x[1]) / (1 + x[1] * x[1]), x[0] - 0.5) * x[1] + 3;
      });
  CHECK(run.forward.size() == 1);
  CHECK(run.backward.size() == 1);
}

TEST_CASE("A chain that is too long or too wide for one kernel is cut", "[fusion]") {
  const LayerRun long_chain = check_formula({.operands = {{.shape = {7}}}}, [](const auto& x) {
    auto y = x[0];
    for (int step = 0; step < 100; ++step) y = squashed(y) + x[0];
    return y;
  });
  CHECK(long_chain.forward.size() > 1);
  CHECK(long_chain.forward.size() < 20);
  const LayerRun wide_chain =
      check_formula({.operands = std::vector<Operand>(40, {.shape = {7}})}, [](const auto& x) {
        auto y = x[0];
        for (const auto& operand : x) y = y * operand + operand;
        return y;
      });
  CHECK(wide_chain.forward.size() > 1);
  CHECK(wide_chain.forward.size() < 10);
}

TEST_CASE("A chain's first result may take the memory of an input that it reads later",
          "[fusion]") {
  const Operand data{.shape = {16}, .differentiable = false};
  const LayerRun run =
      check_formula({.operands = {data, data}, .training = false}, [](const auto& x) {
        const auto first = squashed(x[0]);
        const auto second = first * x[1];
        const auto early = row_means(first);
        const auto late = row_means(second);
        return x[0] + early * late;
      });
  CHECK(run.forward.size() == 5);
}

}  // namespace lockstep::test
