// The convolutions of the conformance suite, and how their kernels are run.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "device/expected.hpp"
#include "device/rig.hpp"
#include "device/window_reference.hpp"
#include "support/catch.hpp"

namespace lockstep::test {

/// Winograd's transforms mix the pixels of a tile, so their error follows the whole output's scale.
inline Tolerance for_convolutions(Precision precision) {
  Tolerance tolerance = for_gemms(precision);
  tolerance.of_largest += 3e-5;
  return tolerance;
}

struct ConvCase {
  Shape x;
  std::int64_t out;
  kernels::ConvWindow window;
  std::int64_t groups = 1;
};

inline std::vector<ConvCase> convolutions() {
  using kernels::Window;
  // The size, stride, padding and dilation along each axis.
  const auto by_axis = [](const std::vector<kernels::ConvAxis>& axes) {
    return kernels::ConvWindow(axes);
  };
  return {
      // First layers
      {{1, 1, 1, 1}, 1, Window{1, 1, 0}},
      {{3, 1, 28, 28}, 32, Window{5, 1, 2}},
      {{2, 1, 9, 14}, 16, Window{3, 1, 1}},
      {{1, 1, 7, 6}, 3, Window{5, 1, 0}},
      {{2, 3, 11, 13}, 20, Window{3, 1, 1}},
      {{2, 3, 33, 30}, 64, Window{7, 2, 3}},
      {{2, 3, 12, 16}, 16, Window{4, 4, 0}},
      // 1 x 1
      {{2, 16, 5, 7}, 64, Window{1, 1, 0}},
      {{3, 20, 7, 5}, 3, Window{1, 1, 0}},
      {{2, 32, 6, 7}, 21, Window{1, 1, 0}},
      {{2, 64, 9, 8}, 20, Window{1, 2, 0}},
      {{1, 16, 4, 3}, 16, Window{1, 1, 1}},
      {{2, 288, 7, 7}, 272, Window{1, 1, 0}},
      // 3 x 3
      {{5, 16, 28, 28}, 16, Window{3, 1, 1}},
      {{4, 64, 7, 7}, 64, Window{3, 1, 1}},
      {{1, 64, 13, 10}, 16, Window{3, 1, 0}},
      {{2, 20, 9, 11}, 20, Window{3, 1, 1}},
      {{2, 16, 5, 6}, 32, Window{3, 1, 2}},
      {{3, 32, 1, 2}, 32, Window{3, 1, 1}},
      {{2, 16, 6, 9}, 1, Window{3, 1, 1}},
      {{3, 16, 14, 14}, 32, Window{3, 2, 1}},
      {{1, 20, 11, 8}, 64, Window{3, 2, 0}},
      {{1, 144, 6, 7}, 136, Window{3, 1, 1}},
      {{67, 16, 6, 5}, 16, Window{3, 1, 1}},
      {{1, 16, 57, 70}, 16, Window{3, 1, 1}},
      // Larger and even windows
      {{3, 32, 14, 14}, 64, Window{5, 1, 2}},
      {{1, 16, 11, 9}, 16, Window{5, 1, 0}},
      {{2, 20, 3, 9}, 16, Window{5, 1, 2}},
      {{2, 16, 12, 13}, 20, Window{5, 3, 1}},
      {{1, 16, 9, 10}, 16, Window{7, 1, 3}},
      {{2, 16, 7, 7}, 20, Window{7, 1, 0}},
      {{2, 16, 9, 8}, 16, Window{2, 1, 1}},
      // Groups
      {{2, 64, 8, 9}, 64, Window{3, 1, 1}, 2},
      {{2, 20, 7, 9}, 12, Window{3, 2, 1}, 4},
      {{1, 64, 5, 5}, 32, Window{1, 1, 0}, 4},
      {{3, 16, 9, 7}, 16, Window{3, 1, 1}, 16},
      {{2, 3, 8, 11}, 6, Window{5, 2, 2}, 3},
      // Windows that are dilated or not square
      {{2, 16, 9, 11}, 16, by_axis({{3, 1, 2, 2}, {3, 1, 2, 2}})},
      {{2, 3, 12, 13}, 20, by_axis({{3, 2, 0, 3}, {2, 3, 2, 2}})},
      {{2, 20, 6, 9}, 16, by_axis({{1, 1, 0}, {7, 1, 3}})},
      {{1, 32, 9, 7}, 32, by_axis({{3, 2, 1}, {3, 1, 1}}), 32},
      // Signals
      {{3, 1, 50}, 16, by_axis({{9, 4, 4}})},
      {{2, 16, 33}, 20, by_axis({{3, 1, 8, 8}})},
      {{2, 20, 17}, 12, by_axis({{1, 1, 0}})},
      {{2, 16, 19}, 32, by_axis({{4, 1, 3}}), 16},
      // Volumes
      {{2, 1, 5, 6, 7}, 16, by_axis({{3, 1, 1}, {3, 1, 1}, {3, 1, 1}})},
      {{1, 16, 4, 5, 6}, 16, by_axis({{3, 1, 1}, {3, 1, 1}, {3, 1, 1}})},
      {{2, 8, 4, 7, 6}, 16, by_axis({{2, 2, 0}, {2, 2, 0}, {2, 2, 0}})},
      {{2, 20, 3, 4, 5}, 3, by_axis({{1, 1, 0}, {1, 1, 0}, {1, 1, 0}})},
      {{2, 6, 5, 7, 8}, 4, by_axis({{2, 1, 0, 3}, {3, 2, 2, 2}, {1, 3, 0}}), 2},
  };
}

/// With these, the suite reaches the engines that cuDNN picks for ResNet-50. They run on the CUDA
/// device alone, real or emulated.
inline std::vector<ConvCase> large_convolutions() {
  using kernels::Window;
  return {
      {{8, 256, 7, 7}, 256, Window{3, 1, 1}},
      {{8, 128, 28, 28}, 128, Window{3, 2, 1}},
      {{4, 64, 56, 56}, 64, Window{3, 2, 1}},
      {{6, 3, 56, 56}, 96, Window{7, 2, 3}},
  };
}

inline std::string describe(const ConvCase& conv) {
  return fmt::format("{} to {} channels; {}; {} groups", to_string(conv.x), conv.out,
                     reference::describe(conv.window), conv.groups);
}

/// Random operands for all three kernels of a convolution, which a precision holds exactly.
struct ConvOperands {
  static Tensor random(Precision precision, const Shape& shape, std::uint64_t seed) {
    const Tensor values = random_tensor(shape, seed);
    return precision == Precision::fp32 ? values : values.to(DType::bf16).to(DType::f32);
  }

  ConvOperands(Precision precision, const ConvCase& of)
      : conv(of),
        x(random(precision, of.x, 1)),
        w(random(precision, reference::filters(of.window, of.out, of.x[1] / of.groups), 2)),
        bias(random(precision, {of.out}, 3)),
        dy(random(precision, reference::slide(of.window, of.x, of.out), 4)) {}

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

/// Checks that each pass gives a NaN wherever a sum has one among its terms.
template <class Pointer>
void check_nans(const std::vector<Pointer>& devices, const ConvCase& conv, Precision precision) {
  ConvOperands operands(precision, conv);
  // The first pixel of x is under some window, and the middle one of dy is not over padding alone.
  const Shape& y = operands.dy.shape();
  std::int64_t middle = 0;
  for (const std::int64_t size : y.slice(2, y.rank())) middle = middle * size + size / 2;
  operands.x = with_element(operands.x, 0, not_a_number);
  operands.dy = with_element(operands.dy, middle, not_a_number);
  const reference::Convolution expected = operands.expected();
  INFO(describe(conv));
  for (const auto& device : devices) {
    CAPTURE(device->precision());
    CHECK(lost_nans(operands.forward(*device, true, true), expected.y) == "");
    CHECK(lost_nans(operands.backward_data(*device), expected.dx) == "");
    const auto gradients = operands.backward_weights(*device, true);
    CHECK(lost_nans(gradients[0], expected.dw) == "");
    CHECK(lost_nans(gradients[1], expected.dbias) == "");
  }
}

}  // namespace lockstep::test
