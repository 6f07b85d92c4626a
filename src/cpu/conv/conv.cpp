// Chooses how to convolve, by the shapes alone. docs/cpu-kernels.md gives the measured reasons.
#include "cpu/conv/conv.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "cpu/gemm/gemm.hpp"
#include "cpu/kernels.hpp"

namespace lockstep::cpu {
namespace {

enum class Method : std::uint8_t { linear, winograd, direct };

Method method_for(const ConvShape& shape) {
  const kernels::Window& window = shape.window;
  if (window.size == 1 && window.stride == 1 && window.padding == 0) return Method::linear;
  return winograd::suits(shape) ? Method::winograd : Method::direct;
}

/// The sizes for our own kernels, if they take this convolution. oneDNN takes all others.
std::optional<ConvShape> own_shape(const Convolution& conv) {
  if (conv.groups > 1) return std::nullopt;
  const auto is_pointwise = [](const kernels::ConvAxis& axis) {
    return axis == kernels::ConvAxis{};
  };
  if (std::ranges::all_of(conv.window.axes, is_pointwise)) {
    // Each pixel stands alone, so those of any image can lie in one row.
    const std::int64_t pixels = conv.x.slice(2, conv.x.rank()).elements();
    return ConvShape{conv.x[0], {1, pixels, conv.x[1]}, {1, pixels, conv.y[1]}, {}};
  }
  const std::optional<kernels::Window> square = conv.window.square();
  if (!square) return std::nullopt;
  return ConvShape{conv.x[0], ImageShape::of(conv.x), ImageShape::of(conv.y), *square};
}

/// The operands of a 1 x 1 convolution, as those of a linear layer with a row for each pixel.
struct AsLinear {
  explicit AsLinear(const ConvShape& shape)
      : x{.shape = {shape.batch * shape.x.pixels(), shape.x.channels}},
        w{.shape = {shape.y.channels, shape.x.channels}},
        y{.shape = {shape.batch * shape.y.pixels(), shape.y.channels}} {}
  TensorType x, w, y;
};

/// Swaps a kernel's two inputs: ConvBackwardWeights gets x and dy, and SumOuterProducts takes dy
/// first.
class Swapped final : public Kernel {
 public:
  explicit Swapped(std::unique_ptr<Kernel> kernel) : kernel_(std::move(kernel)) {}
  std::size_t scratch_bytes() const override { return kernel_->scratch_bytes(); }
  void run(const Launch& launch) override {
    const std::array inputs{launch.inputs[1], launch.inputs[0]};
    kernel_->run({inputs, launch.outputs, launch.scratch});
  }

 private:
  std::unique_ptr<Kernel> kernel_;
};

/// Extends a kernel that computes dw by dbias, which is a row of ones times dy.
class WithBiasGradient final : public Kernel {
 public:
  WithBiasGradient(std::unique_ptr<Kernel> weights, const ConvShape& shape, Threads threads)
      : weights_(std::move(weights)), shape_(shape), threads_(threads) {}

  std::size_t scratch_bytes() const override {
    return std::max(weights_->scratch_bytes(), threads_.count() * gemm_scratch_bytes);
  }

  void run(const Launch& launch) override {
    weights_->run(launch);
    const float one = 1;
    const std::int64_t channels = shape_.y.channels;
    multiply({.m = 1,
              .n = channels,
              .k = shape_.batch * shape_.y.pixels(),
              .a = {&one, {0}, {0}},
              .b = row_major(launch.input(1), channels),
              .c = row_major(launch.output(1), channels)},
             launch.scratch, threads_);
  }

 private:
  std::unique_ptr<Kernel> weights_;
  ConvShape shape_;
  Threads threads_;
};

}  // namespace

std::unique_ptr<Kernel> prepare(const kernels::Conv& spec, const Operands& operands,
                                Threads threads) {
  const Convolution conv{operands.inputs[0].shape, operands.outputs[0].shape, spec.window,
                         spec.groups};
  const std::optional<ConvShape> own = own_shape(conv);
  if (!own) return onednn::forward(conv, spec.bias, spec.relu, threads);
  const ConvShape& shape = *own;
  const Method method = method_for(shape);
  if (method == Method::winograd) return winograd::forward(shape, spec.bias, spec.relu, threads);
  if (method == Method::direct) return direct::forward(shape, spec.bias, spec.relu, threads);
  const AsLinear as(shape);
  return prepare(kernels::Linear{.bias = spec.bias, .relu = spec.relu}, {{as.x, as.w}, {as.y}},
                 threads);
}

std::unique_ptr<Kernel> prepare(const kernels::ConvBackwardData& spec, const Operands& operands,
                                Threads threads) {
  const Convolution conv{operands.outputs[0].shape, operands.inputs[0].shape, spec.window,
                         spec.groups};
  const std::optional<ConvShape> own = own_shape(conv);
  if (!own) return onednn::backward_data(conv, threads);
  const ConvShape& shape = *own;
  const Method method = method_for(shape);
  if (method == Method::winograd) return winograd::backward_data(shape, threads);
  if (method == Method::direct) return direct::backward_data(shape, threads);
  const AsLinear as(shape);
  return prepare(kernels::Linear{.inputs_first = true}, {{as.y, as.w}, {as.x}}, threads);
}

std::unique_ptr<Kernel> prepare(const kernels::ConvBackwardWeights& spec, const Operands& operands,
                                Threads threads) {
  const Convolution conv{operands.inputs[0].shape, operands.inputs[1].shape, spec.window,
                         spec.groups};
  const std::optional<ConvShape> own = own_shape(conv);
  if (!own) return onednn::backward_weights(conv, spec.bias, threads);
  const ConvShape& shape = *own;
  const Method method = method_for(shape);
  std::unique_ptr<Kernel> weights;
  if (method == Method::winograd) {
    weights = winograd::backward_weights(shape, threads);
  } else if (method == Method::direct) {
    weights = direct::backward_weights(shape, threads);
  } else {
    const AsLinear as(shape);
    weights = std::make_unique<Swapped>(
        prepare(kernels::SumOuterProducts{}, {{as.y, as.x}, {as.w}}, threads));
  }
  if (!spec.bias) return weights;
  return std::make_unique<WithBiasGradient>(std::move(weights), shape, threads);
}

}  // namespace lockstep::cpu
