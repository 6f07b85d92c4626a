// Chooses how to convolve, by the shapes, the type and the processor. docs/cpu-kernels.md gives the
// measured reasons.
#include "cpu/conv/conv.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "cpu/kernels.hpp"

namespace lockstep::cpu {
namespace {

/// The operands of a convolution as those of a linear layer with a row for each pixel.
struct AsLinear {
  explicit AsLinear(const Convolution& conv)
      : x{conv.dtype, {conv.x.elements() / conv.x[1], conv.x[1]}},
        w{.shape = {conv.y[1], conv.x[1]}},
        y{conv.dtype, {conv.y.elements() / conv.y[1], conv.y[1]}},
        bias{.shape = {conv.y[1]}} {}
  TensorType x, w, y, bias;
};

/// For a window of one tap and no stride, in which each pixel stands alone.
namespace pointwise {

std::unique_ptr<Kernel> forward(const Convolution& conv, Epilogue epilogue, Threads threads) {
  const AsLinear as(conv);
  return prepare(kernels::Linear{.bias = epilogue.bias, .relu = epilogue.relu},
                 {{as.x, as.w}, {as.y}}, threads);
}

std::unique_ptr<Kernel> backward_data(const Convolution& conv, Threads threads) {
  const AsLinear as(conv);
  return prepare(kernels::Linear{.inputs_first = true}, {{as.y, as.w}, {as.x}}, threads);
}

std::unique_ptr<Kernel> backward_weights(const Convolution& conv, Threads threads) {
  const AsLinear as(conv);
  auto products = prepare(kernels::SumOuterProducts{}, {{as.y, as.x}, {as.w}}, threads);
  const std::size_t scratch_bytes = products->scratch_bytes();
  return make_kernel(scratch_bytes, [products = std::move(products)](const Launch& launch) {
    // That kernel takes dy first.
    const std::array inputs{launch.inputs[1], launch.inputs[0]};
    products->run({inputs, launch.outputs, launch.scratch});
  });
}

}  // namespace pointwise

struct Method {
  decltype(&direct::forward) forward;
  decltype(&direct::backward_data) backward_data, backward_weights;
};

Method method_for(const Convolution& conv) {
  if (conv.groups > 1) {
    if (conv.groups == conv.x[1] && conv.groups == conv.y[1])
      return {depthwise::forward, depthwise::backward_data, depthwise::backward_weights};
    return {onednn::forward, onednn::backward_data, onednn::backward_weights};
  }
  if (std::ranges::count(conv.window.axes, kernels::ConvAxis{}) == std::ssize(conv.window.axes))
    return {pointwise::forward, pointwise::backward_data, pointwise::backward_weights};
  if (winograd::suits(conv))
    return {winograd::forward, winograd::backward_data, winograd::backward_weights};
  return {direct::forward, direct::backward_data, direct::backward_weights};
}

template <class Spec>
Convolution convolution_of(const Spec& spec, const TensorType& x, const TensorType& y) {
  return {x.shape, y.shape, spec.window, spec.groups, x.dtype};
}

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::Conv& spec, const Operands& operands,
                                Threads threads) {
  const Convolution conv = convolution_of(spec, operands.inputs[0], operands.outputs[0]);
  return method_for(conv).forward(conv, {spec.bias, spec.relu}, threads);
}

std::unique_ptr<Kernel> prepare(const kernels::ConvBackwardData& spec, const Operands& operands,
                                Threads threads) {
  const Convolution conv = convolution_of(spec, operands.outputs[0], operands.inputs[0]);
  return method_for(conv).backward_data(conv, threads);
}

std::unique_ptr<Kernel> prepare(const kernels::ConvBackwardWeights& spec, const Operands& operands,
                                Threads threads) {
  const Convolution conv = convolution_of(spec, operands.inputs[0], operands.inputs[1]);
  auto weights = method_for(conv).backward_weights(conv, threads);
  if (!spec.bias) return weights;
  const AsLinear as(conv);
  auto bias = prepare(kernels::SumAxis{.inner = conv.y[1]}, {{as.y}, {as.bias}}, threads);
  const std::size_t scratch_bytes = std::max(weights->scratch_bytes(), bias->scratch_bytes());
  return make_kernel(
      scratch_bytes, [weights = std::move(weights), bias = std::move(bias)](const Launch& launch) {
        weights->run(launch);
        bias->run({launch.inputs.subspan(1), launch.outputs.subspan(1), launch.scratch});
      });
}

}  // namespace lockstep::cpu
