// Convolution and pooling.
#include <cstdint>
#include <vector>

#include "device/conv_cases.hpp"
#include "device/expected.hpp"
#include "device/reference.hpp"
#include "device/subjects.hpp"
#include "device/window_reference.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

std::vector<Shape> images() {
  return {{1, 1, 7, 7},   {2, 3, 9, 12},  {3, 16, 8, 8},
          {2, 20, 11, 7}, {1, 64, 7, 10}, {4, 37, 29, 31}};
}

}  // namespace

TEST_CASE("A convolution and its gradients match the reference", "[conv]") {
  const Subjects subjects(Differ::in_gemms);
  const ConvOperands operands(subjects.precision, GENERATE(from_range(convolutions())));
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

TEST_CASE("A convolution takes packed filters and a plain image, and adds to dx", "[conv]") {
  using kernels::ConvWindow;
  using kernels::Window;
  const Subjects subjects(Differ::in_gemms);
  const ConvCase conv = GENERATE(
      ConvCase{{2, 16, 5, 7}, 8, Window{3, 1, 1}}, ConvCase{{2, 3, 7, 6}, 5, Window{3, 2, 1}},
      ConvCase{{2, 8, 5, 4}, 12, Window{1, 2, 0}}, ConvCase{{1, 12, 4, 5}, 6, Window{3, 1, 1}, 3},
      ConvCase{{2, 8, 9}, 4, ConvWindow(std::vector<kernels::ConvAxis>{{3, 1, 2, 2}})},
      ConvCase{{1, 8, 3, 4, 3}, 4, ConvWindow(std::vector<kernels::ConvAxis>(3, {2, 1, 0}))});
  const ConvOperands operands(subjects.precision, conv);
  const reference::Convolution expected = operands.expected();
  const Tolerance tolerance = for_convolutions(subjects.precision);
  const Tensor addend = subjects.random(conv.x, 5);
  INFO(describe(conv));
  for (const auto& device : subjects.devices) {
    const Tensor w = run(*device, kernels::PackWeights{}, {{operands.w}},
                         {{operands.w.shape(), image, subjects.activations()}})[0];
    CHECK(mismatch(w, expect(operands.w), exact) == "");
    const auto y = run(*device, kernels::Conv{conv.window, conv.groups},
                       {{operands.x, image}, {w, image}}, {{operands.dy.shape(), image}});
    CHECK(mismatch(y[0], expected.y, tolerance) == "");
    const Input plain{.value = operands.x, .has_batch = false};
    CHECK(run(*device, kernels::Conv{conv.window, conv.groups}, {plain, {w, image}},
              {{operands.dy.shape(), image}}) == y);
    CHECK(run(*device, kernels::ConvBackwardWeights{conv.window, conv.groups},
              {plain, {operands.dy, image}},
              {{operands.w.shape()}}) == operands.backward_weights(*device, false));
    for (const bool in_place : {false, true}) {
      const auto dx =
          run(*device, kernels::ConvBackwardData{conv.window, conv.groups, true},
              {{operands.dy, image}, {w, image}, {addend.to(subjects.activations()), image}},
              {{.shape = conv.x, .layout = image, .over = input_if(in_place, 2)}});
      CHECK(mismatch(dx[0], reference::add(expected.dx, addend), tolerance) == "");
    }
  }
}

TEST_CASE("A convolution passes a NaN on, even through its ReLU", "[conv]") {
  const Subjects subjects(Differ::in_gemms);
  check_nans(subjects.devices, GENERATE(from_range(convolutions())), subjects.precision);
}

TEST_CASE("Max pooling sends each gradient to the first maximum", "[pool]") {
  const Subjects subjects(Differ::in_activations);
  using kernels::Window;
  const Shape shape = GENERATE(from_range(images()));
  const Window window = GENERATE(Window{2, 2, 0}, Window{3, 2, 1}, Window{3, 1, 0}, Window{1, 2, 0},
                                 Window{2, 3, 1}, Window{5, 2, 2}, Window{15, 4, 7});
  const kernels::MaxPool spec{window, GENERATE(false, true)};
  const Shape pooled = reference::slide(window, shape, shape[1]);
  const Tensor dy = subjects.random(pooled, 2);
  CAPTURE(to_string(shape), window.size, window.stride, window.padding, spec.relu);

  const auto check = [&](const Tensor& x) {
    const reference::Pooling expected = reference::max_pool(spec, x, dy);
    for (const auto& device : subjects.devices) {
      const auto forward =
          run(*device, spec, {{x, image}}, {{pooled, image}, {pooled, image, DType::u8}});
      CHECK(mismatch(forward[0], expected.y, exact) == "");
      const auto backward = run(*device, kernels::MaxPoolBackward{window},
                                {{dy, image}, {forward[1], image}}, {{shape, image}});
      CHECK(mismatch(backward[0], expected.dx) == "");
    }
  };
  check(with_element(subjects.random(shape, 1), 0, not_a_number));
  check(tied_tensor(shape, 1));
  // Not even now may the padding win.
  check(Tensor(shape, std::vector(shape.elements(), -infinity)));
}

TEST_CASE("Average pooling counts the padding as zeros", "[pool]") {
  const Subjects subjects(Differ::in_activations);
  using kernels::Window;
  const Shape shape = GENERATE(from_range(images()));
  const Window window = GENERATE(Window{2, 2, 0}, Window{3, 2, 1}, Window{3, 1, 0}, Window{2, 3, 1},
                                 Window{17, 4, 8});
  const Shape pooled = reference::slide(window, shape, shape[1]);
  const Tensor x = with_element(subjects.random(shape, 1), 0, not_a_number);
  const Tensor dy = with_element(subjects.random(pooled, 2), -1, not_a_number);
  const reference::Pooling expected = reference::average_pool(window, x, dy);
  CAPTURE(to_string(shape), window.size, window.stride, window.padding);
  for (const auto& device : subjects.devices) {
    const auto y = run(*device, kernels::AveragePool{window}, {{x, image}}, {{pooled, image}});
    CHECK(mismatch(y[0], expected.y) == "");
    const auto dx =
        run(*device, kernels::AveragePoolBackward{window}, {{dy, image}}, {{shape, image}});
    CHECK(mismatch(dx[0], expected.dx) == "");
  }
}

}  // namespace lockstep::test
