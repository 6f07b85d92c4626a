#include <cstdint>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "device/expected.hpp"
#include "device/reference.hpp"
#include "device/subjects.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

/// Winograd's transforms mix the pixels of a tile, so their error follows the whole output's scale.
Tolerance for_convolutions(Precision precision) {
  Tolerance tolerance = for_gemms(precision);
  tolerance.of_largest += 3e-5;
  return tolerance;
}

struct GemmCase {
  Shape rows;
  std::int64_t in;
  std::int64_t out;
};

std::vector<GemmCase> gemm_cases() {
  return {{{1}, 1, 1},      {{1}, 37, 19},   {{5}, 1, 33},     {{7}, 13, 1},      {{3, 5}, 17, 10},
          {{64}, 100, 10},  {{64}, 784, 48}, {{13}, 256, 100}, {{2, 48}, 64, 96}, {{1031}, 9, 21},
          {{11}, 3137, 35}, {{9}, 33, 1543}, {{2}, 520, 530},  {{149}, 531, 277}};
}

struct ConvCase {
  Shape x;
  std::int64_t out;
  kernels::Window window;
  std::int64_t groups = 1;
};

std::vector<ConvCase> convolutions() {
  return {
      // First layers
      {{1, 1, 1, 1}, 1, {1, 1, 0}},
      {{3, 1, 28, 28}, 32, {5, 1, 2}},
      {{2, 1, 9, 14}, 16, {3, 1, 1}},
      {{1, 1, 7, 6}, 3, {5, 1, 0}},
      {{2, 3, 11, 13}, 20, {3, 1, 1}},
      {{2, 3, 33, 30}, 64, {7, 2, 3}},
      {{2, 3, 12, 16}, 16, {4, 4, 0}},
      // 1 x 1
      {{2, 16, 5, 7}, 64, {1, 1, 0}},
      {{3, 20, 7, 5}, 3, {1, 1, 0}},
      {{2, 64, 9, 8}, 20, {1, 2, 0}},
      {{1, 16, 4, 3}, 16, {1, 1, 1}},
      {{2, 288, 7, 7}, 272, {1, 1, 0}},
      // 3 x 3
      {{5, 16, 28, 28}, 16, {3, 1, 1}},
      {{4, 64, 7, 7}, 64, {3, 1, 1}},
      {{1, 64, 13, 10}, 16, {3, 1, 0}},
      {{2, 20, 9, 11}, 20, {3, 1, 1}},
      {{2, 16, 5, 6}, 32, {3, 1, 2}},
      {{3, 32, 1, 2}, 32, {3, 1, 1}},
      {{2, 16, 6, 9}, 1, {3, 1, 1}},
      {{3, 16, 14, 14}, 32, {3, 2, 1}},
      {{1, 20, 11, 8}, 64, {3, 2, 0}},
      {{1, 144, 6, 7}, 136, {3, 1, 1}},
      {{67, 16, 6, 5}, 16, {3, 1, 1}},
      {{1, 16, 57, 70}, 16, {3, 1, 1}},
      // Larger and even windows
      {{3, 32, 14, 14}, 64, {5, 1, 2}},
      {{1, 16, 11, 9}, 16, {5, 1, 0}},
      {{2, 20, 3, 9}, 16, {5, 1, 2}},
      {{2, 16, 12, 13}, 20, {5, 3, 1}},
      {{1, 16, 9, 10}, 16, {7, 1, 3}},
      {{2, 16, 7, 7}, 20, {7, 1, 0}},
      {{2, 16, 9, 8}, 16, {2, 1, 1}},
      // Groups
      {{2, 64, 8, 9}, 64, {3, 1, 1}, 2},
      {{2, 20, 7, 9}, 12, {3, 2, 1}, 4},
      {{1, 64, 5, 5}, 32, {1, 1, 0}, 4},
      {{3, 16, 9, 7}, 16, {3, 1, 1}, 16},
      {{2, 3, 8, 11}, 6, {5, 2, 2}, 3},
  };
}

std::string describe(const ConvCase& conv) {
  return fmt::format("{} to {} channels; window {}, stride {}, padding {}; {} groups",
                     to_string(conv.x), conv.out, conv.window.size, conv.window.stride,
                     conv.window.padding, conv.groups);
}

/// Random operands for all three kernels of a convolution.
struct ConvOperands {
  ConvOperands(const Subjects& subjects, const ConvCase& of)
      : conv(of),
        x(subjects.random(of.x, 1)),
        w(subjects.random({of.out, of.x[1] / of.groups, of.window.size, of.window.size}, 2)),
        bias(subjects.random({of.out}, 3)),
        dy(subjects.random(reference::slide(of.window, of.x, of.out), 4)) {}

  reference::Convolution expected() const {
    return reference::convolve(conv.window, x, w, bias, dy);
  }

  Tensor forward(Device& device, bool with_bias, bool relu) const {
    std::vector<Input> inputs{{x, image}, {w}};
    if (with_bias) inputs.push_back({bias});
    return run(device, kernels::Conv{conv.window, conv.groups, with_bias, relu}, inputs,
               {{dy.shape(), image}})[0];
  }

  Tensor backward_data(Device& device) const {
    return run(device, kernels::ConvBackwardData{conv.window, conv.groups}, {{dy, image}, {w}},
               {{x.shape(), image}})[0];
  }

  std::vector<Tensor> backward_weights(Device& device, bool with_bias) const {
    std::vector<Output> outputs{{w.shape()}};
    if (with_bias) outputs.push_back({bias.shape()});
    return run(device, kernels::ConvBackwardWeights{conv.window, conv.groups, with_bias},
               {{x, image}, {dy, image}}, outputs);
  }

  ConvCase conv;
  Tensor x;
  Tensor w;
  Tensor bias;
  Tensor dy;
};

}  // namespace

TEST_CASE("Linear multiplies, adds and rectifies", "[linear]") {
  const Subjects subjects(Differ::in_gemms);
  const auto [rows, in, out] = GENERATE(from_range(gemm_cases()));
  const bool inputs_first = GENERATE(false, true);
  const bool with_nans = GENERATE(false, true);
  Tensor x = subjects.random(rows.append(in), 1);
  Tensor w = subjects.random(inputs_first ? Shape{in, out} : Shape{out, in}, 2);
  if (with_nans) {
    x = with_element(x, -1, not_a_number);
    w = with_element(w, 0, not_a_number);
  }
  const Tensor bias = subjects.random({out}, 3);
  const Tensor residual = subjects.random(rows.append(out), 4);
  const Expected product = reference::product(x, w, inputs_first);

  const auto check = [&](kernels::Linear spec, bool in_place) {
    spec.inputs_first = inputs_first;
    INFO(to_string(x.shape()) << " times " << to_string(w.shape()));
    CAPTURE(inputs_first, spec.bias, spec.residual, spec.relu, in_place);
    std::vector<Input> inputs{{x}, {w}};
    if (spec.bias) inputs.push_back({bias});
    if (spec.residual) inputs.push_back({residual});
    Expected y = product;
    for (std::size_t term = 2; term < inputs.size(); ++term)
      y = reference::add(y, inputs[term].value);
    if (spec.relu) y = reference::relu(y);
    const Output output{.shape = residual.shape(), .over = input_if(in_place, inputs.size() - 1)};
    for (const auto& device : subjects.devices)
      CHECK(mismatch(run(*device, spec, inputs, {output})[0], y, for_gemms(subjects.precision)) ==
            "");
  };
  check({.bias = true, .relu = true}, false);
  if (with_nans) return;
  check({}, false);
  check({.bias = true}, false);
  check({.relu = true}, false);
  check({.residual = true}, true);
  check({.bias = true, .residual = true}, false);
  check({.bias = true, .residual = true, .relu = true}, true);
}

TEST_CASE("GEMMs round their weights no more than the precision says", "[linear]") {
  const Subjects subjects(Differ::in_gemms);
  const Tensor one({1, 1, 1, 1}, std::vector{1.0F});
  const Tensor w = random_tensor({200, 1, 1, 1}, 1);
  const Tensor matrix = random_tensor({200, 1}, 1);
  const Tolerance tolerance =
      subjects.precision == Precision::tf32 ? Tolerance{tf32_error} : Tolerance{};
  for (const auto& device : subjects.devices) {
    const auto row = run(*device, kernels::Linear{}, {{one}, {matrix}}, {{{1, 1, 1, 200}}});
    CHECK(mismatch(row[0], expect(matrix), tolerance) == "");
    const auto pixel =
        run(*device, kernels::Conv{}, {{one, image}, {w}}, {{{1, 200, 1, 1}, image}});
    CHECK(mismatch(pixel[0], expect(w), tolerance) == "");
  }
}

TEST_CASE("SumOuterProducts multiplies a transposed matrix", "[linear]") {
  const Subjects subjects(Differ::in_gemms);
  const auto [rows, m, n] = GENERATE(from_range(gemm_cases()));
  const float last = GENERATE(0.5F, not_a_number);
  const Tensor a = with_element(subjects.random(rows.append(m), 1), -1, last);
  const Tensor b = with_element(subjects.random(rows.append(n), 2), 0, last);
  const Expected y = reference::sum_outer_products(a, b);
  const Output output{{m, n}};
  INFO(to_string(a.shape()) << " and " << to_string(b.shape()));
  for (const auto& device : subjects.devices)
    CHECK(mismatch(run(*device, kernels::SumOuterProducts{}, {{a}, {b}}, {output})[0], y,
                   for_sums(subjects.precision)) == "");
}

TEST_CASE("A convolution and its gradients match the reference", "[conv]") {
  const Subjects subjects(Differ::in_gemms);
  const ConvOperands operands(subjects, GENERATE(from_range(convolutions())));
  const reference::Convolution expected = operands.expected();
  const Tolerance tolerance = for_convolutions(subjects.precision);
  INFO(describe(operands.conv));
  for (const auto& device : subjects.devices) {
    for (const bool bias : {false, true}) {
      CAPTURE(bias);
      const Expected& y = bias ? expected.y_with_bias : expected.y;
      CHECK(mismatch(operands.forward(*device, bias, false), y, tolerance) == "");
      CHECK(mismatch(operands.forward(*device, bias, true), reference::relu(y), tolerance) == "");
      const auto gradients = operands.backward_weights(*device, bias);
      CHECK(mismatch(gradients[0], expected.dw, tolerance) == "");
      if (bias) CHECK(mismatch(gradients[1], expected.dbias) == "");
    }
    CHECK(mismatch(operands.backward_data(*device), expected.dx, tolerance) == "");
  }
}

TEST_CASE("A convolution passes a NaN on, even through its ReLU", "[conv]") {
  const Subjects subjects(Differ::in_gemms);
  ConvOperands operands(subjects, GENERATE(from_range(convolutions())));
  // The first pixel of x is under some window, and the middle one of dy is not over padding alone.
  const Shape& y = operands.dy.shape();
  operands.x = with_element(operands.x, 0, not_a_number);
  operands.dy = with_element(operands.dy, y[2] / 2 * y[3] + y[3] / 2, not_a_number);
  const reference::Convolution expected = operands.expected();
  INFO(describe(operands.conv));
  for (const auto& device : subjects.devices) {
    CHECK(lost_nans(operands.forward(*device, true, true), expected.y) == "");
    CHECK(lost_nans(operands.backward_data(*device), expected.dx) == "");
    const auto gradients = operands.backward_weights(*device, true);
    CHECK(lost_nans(gradients[0], expected.dw) == "");
    CHECK(lost_nans(gradients[1], expected.dbias) == "");
  }
}

}  // namespace lockstep::test
