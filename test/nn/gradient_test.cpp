// Every operation's derived gradient against finite differences.
#include <algorithm>
#include <cmath>
#include <functional>

#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/losses.hpp>
#include <lockstep/nn/ops.hpp>

#include "graph/harness.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

/// The gradient must match the central difference. Where a step crosses a kink, as ReLU has, the
/// slopes to the left and right part, and it must lie between them.
void check_gradients(Harness& harness) {
  constexpr float step = 0x1p-8F;
  const double centre = harness.run().sum;
  const std::vector<std::vector<float>> gradients = harness.when_ready();
  REQUIRE(std::ssize(gradients) ==
          std::ranges::count_if(harness.program().variables, [](auto& one) {
            return one.kind == Variable::Kind::parameter && !one.frozen;
          }));

  for (std::size_t index = 0; index < gradients.size(); ++index) {
    const std::string& name = harness.program().gradients[index].name;
    const std::span<float> values = harness.variable(name);
    double error = 0;
    double size = 0;
    for (std::size_t i = 0; i < values.size(); i += 1 + values.size() / 61) {
      const auto slope_towards = [&](float change) {
        const float before = std::exchange(values[i], values[i] + change);
        const double loss = harness.run().sum;
        return (loss - centre) / (std::exchange(values[i], before) - before);
      };
      const auto [low, high] = std::minmax({slope_towards(-step), slope_towards(step)});
      const double derived = gradients[index][i];
      error += std::pow(derived - std::clamp(derived, low, high), 2);
      size += std::pow((low + high) / 2, 2);
    }
    INFO(name);
    CHECK(size > 0);
    CHECK(std::sqrt(error) <= 1e-3 * std::sqrt(size));
  }
}

void check_loss(const std::function<Value(Graph&)>& loss) {
  const Model model([&](Graph& graph) { graph.minimize(loss(graph)); });
  Harness own(model);
  check_gradients(own);
  Harness fused(model, Mode::training, harness_batch, {.offers = every_kernel});
  if (fused.operations() != own.operations()) check_gradients(fused);
}

void check(const Shape& shape, const std::function<Value(Value)>& operation) {
  check_loss([&](Graph& graph) { return weighted_sum(operation(examples(graph, "x", shape))); });
}

}  // namespace

TEST_CASE("gradient of linear") {
  check({7}, [](Value x) { return nn::linear("fc", x, 5); });
  check({2, 9}, [](Value x) { return nn::linear("fc", x, 18, {.bias = false}); });
  check({7}, [](Value x) { return nn::relu(nn::linear("fc", x, 5)); });
}

TEST_CASE("gradient of linear with GPT-2's order of weights") {
  check({2, 7}, [](Value x) { return nn::linear("fc", x, 5, {.inputs_first = true}); });
}

TEST_CASE("gradient of linear with a residual") {
  check({6}, [](Value x) { return nn::add(x, nn::linear("fc", x, 6)); });
  check({6},
        [](Value x) { return nn::relu(nn::add(nn::linear("a", x, 4), nn::linear("b", x, 4))); });
}

TEST_CASE("gradient of tied weights") {
  check({5}, [](Value x) { return nn::linear("fc", nn::linear("fc", x, 5), 5); });
}

TEST_CASE("gradient of conv2d") {
  const nn::Conv2dOptions options =
      GENERATE(nn::Conv2dOptions{.channels = 5, .kernel = 3, .padding = 1},
               nn::Conv2dOptions{.channels = 3, .kernel = 5, .padding = 2, .bias = false},
               nn::Conv2dOptions{.channels = 6, .kernel = 3, .stride = 2},
               nn::Conv2dOptions{.channels = 8, .kernel = 1, .stride = 2},
               nn::Conv2dOptions{.channels = 6, .kernel = 3, .padding = 1, .groups = 2});
  CAPTURE(options.kernel, options.stride, options.groups);
  check({4, 6, 5}, [&](Value x) { return nn::conv2d("conv", x, options); });
  check({4, 6, 5}, [&](Value x) { return nn::relu(nn::conv2d("conv", x, options)); });
}

TEST_CASE("gradient of max_pool") {
  check({3, 5, 6}, [](Value x) { return nn::max_pool(x, 2); });
  check({3, 7, 6}, [](Value x) { return nn::max_pool(x, 3, {.stride = 2, .padding = 1}); });
  check({9, 4, 4}, [](Value x) { return nn::max_pool(nn::relu(x), 2); });
}

TEST_CASE("gradient of the averaging pools") {
  check({3, 5, 6}, [](Value x) { return nn::average_pool(x, 2); });
  check({9, 7, 6}, [](Value x) { return nn::average_pool(x, 3, {.stride = 2, .padding = 1}); });
  check({9, 3, 5}, nn::global_pool);
}

TEST_CASE("gradient of the activations") {
  for (const auto function : {nn::relu, nn::gelu, nn::gelu_tanh, nn::tanh, nn::sigmoid, nn::silu}) {
    check({19}, [&](Value x) { return function(nn::scale(x, 3)); });
  }
}

TEST_CASE("gradient of batch_norm") {
  check({9}, [](Value x) { return nn::batch_norm("norm", x, {.epsilon = 0.01F}); });
  check({5, 3, 4}, [](Value x) { return nn::batch_norm("norm", x); });
  check({3, 3, 4}, [](Value x) { return nn::relu(nn::batch_norm("norm", nn::scale(x, 4))); });
  check({5, 3, 4}, [](Value x) { return nn::add(x, nn::batch_norm("norm", x)); });
  check({5, 3, 4}, [](Value x) {
    return nn::relu(nn::add(nn::batch_norm("a", x), nn::batch_norm("b", nn::tanh(x))));
  });
}

TEST_CASE("gradient of batch_norm with frozen statistics") {
  const Model model([](Graph& graph) {
    graph.minimize(weighted_sum(nn::relu(nn::batch_norm("norm", examples(graph, "x", {5, 3, 4})))));
  });
  Harness harness(model, Mode::training, harness_batch, {.freeze = {"*.running_*"}});
  for (float& variance : harness.variable("norm.running_var")) variance += 2;
  CHECK(count_collectives(harness.program()) == 0);
  check_gradients(harness);
}

TEST_CASE("gradient of layer_norm") {
  check({4, 11}, [](Value x) { return nn::layer_norm("norm", x); });
}

TEST_CASE("gradient of attention") {
  const bool causal = GENERATE(true, false);
  check({5, 3 * 6}, [&](Value x) { return nn::attention(x, 2, causal); });
}

TEST_CASE("gradient of an embedding, alone and tied to a head") {
  const bool tied = GENERATE(true, false);
  check_loss([&](Graph& graph) {
    Value x = nn::embedding("words", graph.input("tokens", {6}, DType::i32), {4, 5});
    x = nn::add_positions("places", x, 8);
    return weighted_sum(tied ? nn::linear("words", x, 4, {.bias = false}) : x);
  });
}

TEST_CASE("gradient of matmul") {
  const auto times = [](const Shape& a, const Shape& b, bool a_is_shared, bool b_is_shared) {
    check_loss([&](Graph& graph) {
      return weighted_sum(
          nn::matmul(a_is_shared ? graph.parameter("a", a) : examples(graph, "a", a),
                     b_is_shared ? graph.parameter("b", b) : examples(graph, "b", b)));
    });
  };
  times({2, 3, 5}, {2, 5, 4}, false, false);
  times({2, 3, 5}, {5, 4}, false, false);
  times({2, 3, 5}, {5, 4}, false, true);
  times({3, 5}, {2, 5, 4}, true, false);
}

TEST_CASE("gradient of multiply, and of broadcasting") {
  check({11}, [](Value x) { return nn::multiply(x, x); });
  check({3, 4, 2}, [](Value x) {
    return nn::multiply(x, nn::reshape(nn::sigmoid(nn::global_pool(x)), {3, 1, 1}));
  });
  check({4, 1}, [](Value x) { return nn::add(x, x.graph().parameter("row", {2, 1, 5})); });
}

TEST_CASE("gradient of mean, transpose, slice and concatenate") {
  const int axis = GENERATE(0, 1, -1);
  check({3, 4, 5}, [&](Value x) { return nn::mean(x, axis); });
  check({3, 4, 5}, [&](Value x) { return nn::transpose(x, axis, 2 - (axis + 3) % 2); });
  check({3, 4, 5}, [&](Value x) { return nn::slice(x, axis, {1, 3}); });
  check({3, 4, 5}, [&](Value x) {
    const Value shared = x.graph().parameter("shared", x.shape().with(axis, 2));
    return nn::concatenate({shared, nn::max_pool(x, 1), x}, axis);
  });
}

TEST_CASE("gradient of add") {
  check({11}, [](Value x) { return nn::add(x, examples(x.graph(), "y", {11})); });
  check({11}, [](Value x) { return nn::relu(nn::add(x, x)); });
  check({2, 4, 4},
        [](Value x) { return nn::add(x, nn::conv2d("conv", x, {.channels = 2, .padding = 1})); });
}

TEST_CASE("gradient of dropout") {
  check({2, 3, 5}, [](Value x) { return nn::dropout("drop", x, 0.4F); });
}

TEST_CASE("gradient of reshape") {
  check({3, 4, 4}, [](Value x) { return nn::linear("fc", nn::flatten(nn::max_pool(x, 2)), 3); });
  check({32}, [](Value x) { return nn::max_pool(nn::reshape(x, {2, 4, 4}), 2); });
}

TEST_CASE("gradient of cross_entropy") {
  const float smoothing = GENERATE(0.0F, 0.2F);
  Harness harness(Model([&](Graph& graph) {
    graph.minimize(
        nn::cross_entropy(examples(graph, "x", {2, 11}), graph.labels("y", {2}), smoothing));
  }));
  harness.input(0).values<std::int32_t>()[1] = -100;
  CHECK(harness.run().count == 2 * harness_batch - 1);
  check_gradients(harness);
}

}  // namespace lockstep::test
