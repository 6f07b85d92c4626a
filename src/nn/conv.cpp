// The operations that slide a window over an image: convolution and pooling.
#include <algorithm>

#include <lockstep/nn/init.hpp>
#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

std::string format_window(const kernels::Window& window) {
  std::string text = fmt::format("{0}x{0}", window.size);
  if (window.stride != 1) text += fmt::format(" stride {}", window.stride);
  if (window.padding != 0) text += fmt::format(" padding {}", window.padding);
  return text;
}

void require_image(std::string_view who, const ValueType& x) {
  require_floats(who, x);
  if (!x.per_example || x.shape.rank() != 3) {
    reject("{}: expected an image [channels, height, width], found {}", who, to_string(x.shape));
  }
}

Shape slide(std::string_view who, const ValueType& x, const kernels::Window& window) {
  require_image(who, x);
  if (window.size < 1 || window.stride < 1 || window.padding < 0 || window.padding >= window.size) {
    reject("{}: the window is {}. Size and stride must be positive, and padding below the size.",
           who, format_window(window));
  }
  const auto outputs_along = [&](int axis) {
    const std::int64_t room = x.shape[axis] + 2 * window.padding - window.size;
    if (room < 0) {
      reject("{}: a window of [{}, {}] does not fit an image of {}", who, window.size, window.size,
             to_string(x.shape));
    }
    return room / window.stride + 1;
  };
  return {x.shape[0], outputs_along(1), outputs_along(2)};
}

class Conv final : public Builtin<kernels::Conv> {
 public:
  using Builtin::Builtin;

  std::string describe() const override {
    return fmt::format("conv {}{}{}{}", format_window(spec().window),
                       spec().groups == 1 ? "" : fmt::format(" groups {}", spec().groups),
                       spec().bias ? " + bias" : "", spec().relu ? " + relu" : "");
  }

  Traits traits() const override { return {.layout = LayoutRule::image}; }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0].with(slide("conv2d", inputs[0], spec().window).with(0, inputs[1].shape[0]))};
  }

  void backward(Backward& pass) const override {
    const Value x = pass.inputs[0];
    const Value weight = pass.inputs[1];
    const Value dy = gradient_before_relu(pass, spec().relu);

    // The weights go first: x may die with them, and dx can then take its place.
    std::vector types{weight.type()};
    if (spec().bias) types.push_back(pass.inputs[2].type());
    const std::vector<Value> sums =
        call({"conv backward weights",
              kernels::ConvBackwardWeights{spec().window, spec().groups, spec().bias},
              {x, dy},
              types,
              traits()});
    std::ranges::copy(sums, pass.input_gradients.begin() + 1);
    pass.input_gradients[0] = call({"conv backward data",
                                    kernels::ConvBackwardData{spec().window, spec().groups},
                                    {dy, weight},
                                    {x.type()},
                                    traits()})[0];
  }

  std::shared_ptr<const Operation> fuse(const Operation& next) const override {
    if (spec().relu || !is_relu(next)) return nullptr;
    kernels::Conv fused = spec();
    fused.relu = true;
    return std::make_shared<Conv>(fused);
  }
};

class MaxPool final : public Builtin<kernels::MaxPool> {
 public:
  using Builtin::Builtin;

  std::string describe() const override {
    return fmt::format("{}max pool {}", spec().relu ? "relu + " : "", format_window(spec().window));
  }

  Traits traits() const override { return {.layout = LayoutRule::image}; }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    const Shape shape = slide("max_pool", inputs[0], spec().window);
    return {inputs[0].with(shape), {DType::u8, shape, true, Layout::image}};
  }

  void backward(Backward& pass) const override {
    pass.input_gradients[0] = call({"max pool backward",
                                    kernels::MaxPoolBackward{spec().window},
                                    {pass.output_gradients[0], pass.outputs[1]},
                                    {pass.inputs[0].type()},
                                    traits()})[0];
  }
  std::shared_ptr<const Operation> absorb(const Operation& before) const override {
    return is_relu(before) ? std::make_shared<MaxPool>(kernels::MaxPool{spec().window, true})
                           : nullptr;
  }
};

kernels::Window pooling_window(std::string_view who, std::int64_t size,
                               const PoolOptions& options) {
  if (options.padding > size / 2) {
    reject("{}: a padding of {} is more than half the window of {}", who, options.padding, size);
  }
  return {size, options.stride == 0 ? size : options.stride, options.padding};
}

}  // namespace

Value conv2d(std::string_view name, Value x, const Conv2dOptions& options) {
  const kernels::Window window{options.kernel, options.stride, options.padding};
  const std::int64_t channels = slide(name, x.type(), window)[0];
  if (options.channels < 1)
    reject("{}: expected at least 1 channel, found {}", name, options.channels);
  if (options.groups < 1 || channels % options.groups != 0 ||
      options.channels % options.groups != 0) {
    reject("{}: {} groups do not divide both {} input and {} output channels", name, options.groups,
           channels, options.channels);
  }
  const Shape shape{options.channels, channels / options.groups, window.size, window.size};
  const Initializer by_default = init::fan_in(shape.elements() / options.channels);

  Graph& graph = x.graph();
  std::vector inputs{x, graph.parameter(member(name, "weight"), shape,
                                        {options.weight_init ? options.weight_init : by_default})};
  if (options.bias) {
    inputs.push_back(graph.parameter(member(name, "bias"), {options.channels},
                                     {.init = by_default, .decays = false}));
  }
  return record<Conv>(kernels::Conv{window, options.groups, options.bias}, inputs);
}

Value max_pool(Value x, std::int64_t size, const PoolOptions& options) {
  if (size > 15) reject("max_pool: the window is {} wide, and the limit is 15", size);
  return record<MaxPool>(kernels::MaxPool{pooling_window("max_pool", size, options)}, {x});
}

Value average_pool(Value x, std::int64_t size, const PoolOptions& options) {
  const kernels::Window window = pooling_window("average_pool", size, options);
  const Shape shape = slide("average_pool", x.type(), window);
  return apply({"average pool " + format_window(window),
                kernels::AveragePool{window},
                kernels::AveragePoolBackward{window},
                {DType::f32, shape, true, Layout::image},
                {.layout = LayoutRule::image}},
               x);
}

Value global_pool(Value x) {
  require_image("global_pool", x.type());
  return mean(x, {1, 2});
}

}  // namespace lockstep::nn
