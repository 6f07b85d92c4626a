// Convolution and pooling.
#include <cstdint>
#include <vector>

#include "device/conv_cases.hpp"
#include "device/expected.hpp"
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
