// What the CUDA device's convolutions do beyond the conformance suite's small cases, on a real GPU
// or an emulated one.
#include <cstddef>
#include <vector>

#include "device/conv_cases.hpp"
#include "device/subjects.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

/// Checks dx + addend, with the result at the addend's address or at another.
void check_accumulation(Device& device, const ConvOperands& operands, Expected dx, bool in_place) {
  const ConvCase& conv = operands.conv;
  const Tensor addend = ConvOperands::random(device.precision(), conv.x, 5);
  for (std::size_t index = 0; const float term : addend.values<float>()) dx[index++] += term;
  const DType dtype = device.precision() == Precision::bf16 ? DType::bf16 : DType::f32;
  const auto sum = run(device, kernels::ConvBackwardData{conv.window, conv.groups, true},
                       {{operands.dy, image}, {operands.w}, {addend.to(dtype), image}},
                       {{.shape = conv.x, .layout = image, .over = input_if(in_place, 2)}});
  CAPTURE(in_place);
  CHECK(mismatch(sum[0], dx, for_convolutions(device.precision())) == "");
}

/// A first layer that gains channels, and layers of each kind that gain none.
std::vector<ConvCase> few_convolutions() {
  using kernels::Window;
  return {{{2, 3, 33, 30}, 16, Window{7, 2, 3}},
          {{3, 16, 9, 7}, 24, Window{3, 1, 1}},
          {{2, 32, 9, 8}, 16, Window{1, 2, 0}},
          {{2, 20, 7, 9}, 12, Window{3, 2, 1}, 4},
          {{3, 1, 50}, 16, kernels::ConvWindow(std::vector{kernels::ConvAxis{9, 4, 4}})},
          {{2, 6, 4, 7, 6}, 16, kernels::ConvWindow({{2, 2, 0}, {3, 1, 1}, {2, 2, 0}})}};
}

}  // namespace

// All precisions get the same operands, so that one reference serves them.
TEST_CASE("The engines of large convolutions match the reference", "[conv]") {
  const auto devices = devices_under_test();
  const ConvOperands operands(Precision::bf16, GENERATE(from_range(large_convolutions())));
  const reference::Convolution expected = operands.expected();
  INFO(describe(operands.conv));
  for (const auto& device : devices) {
    CAPTURE(device->precision());
    const Tolerance tolerance = for_convolutions(device->precision());
    CHECK(mismatch(operands.forward(*device, false, false), expected.y, tolerance) == "");
    CHECK(mismatch(operands.backward_data(*device), expected.dx, tolerance) == "");
    CHECK(mismatch(operands.backward_weights(*device, false)[0], expected.dw, tolerance) == "");
    check_accumulation(*device, operands, expected.dx, true);
  }
}

// cuDNN does not promise this, and a step is skipped only if its NaN reaches the gradients.
TEST_CASE("The engines of large convolutions pass a NaN on", "[conv]") {
  const auto devices = devices_under_test();
  check_nans(devices, GENERATE(from_range(large_convolutions())), Precision::bf16);
}

TEST_CASE("A convolution's data gradient adds a third input, in place or not", "[conv]") {
  const Subjects subjects(Differ::in_gemms);
  const ConvOperands operands(subjects.precision, GENERATE(from_range(few_convolutions())));
  const Expected dx = operands.expected().dx;
  INFO(describe(operands.conv));
  for (const bool in_place : {true, false})
    check_accumulation(*subjects.devices[0], operands, dx, in_place);
}

TEST_CASE("A convolution's data gradient is an image of its input's type", "[conv]") {
  const Subjects subjects(Differ::not_at_all);
  const TensorType dy{DType::f32, {2, 8, 5, 5}, image};
  const TensorType w{DType::f32, {8, 8, 1, 1}};
  const TensorType dx =
      GENERATE_COPY(TensorType{DType::f32, dy.shape}, TensorType{DType::bf16, dy.shape, image});
  CHECK_THROWS_WITH(subjects.devices[0]->prepare(kernels::ConvBackwardData{.accumulates = true},
                                                 {{dy, w, dx}, {dx}}),
                    mentions("must be an image"));
}

TEST_CASE("A convolution takes a plain f32 image, and casts and transposes it itself", "[conv]") {
  const Subjects subjects(Differ::in_gemms);
  const ConvOperands operands(subjects.precision, GENERATE(from_range(few_convolutions())));
  const ConvCase& conv = operands.conv;
  Device& device = *subjects.devices[0];
  const Input x{.value = operands.x, .has_batch = false};
  INFO(describe(conv));
  CHECK(run(device, kernels::Conv{conv.window, conv.groups}, {x, {operands.w}},
            {{operands.dy.shape(), image}})[0] == operands.forward(device, false, false));
  CHECK(run(device, kernels::ConvBackwardWeights{conv.window, conv.groups},
            {x, {operands.dy, image}},
            {{operands.w.shape()}}) == operands.backward_weights(device, false));
}

TEST_CASE("A convolution in bf16 takes weights that are bf16 already", "[conv]") {
  const auto devices = devices_under_test();
  const ConvOperands operands(Precision::bf16, GENERATE(from_range(few_convolutions())));
  ConvOperands narrow = operands;
  narrow.w = operands.w.to(DType::bf16);
  INFO(describe(operands.conv));
  for (const auto& device : devices) {
    if (device->precision() != Precision::bf16) continue;
    CHECK(narrow.forward(*device, true, false) == operands.forward(*device, true, false));
    CHECK(narrow.backward_data(*device) == operands.backward_data(*device));
  }
}

}  // namespace lockstep::test
