// Convolution and its transpose, which are each other's backward pass. The kernels pad both ends of
// an axis alike, with zeros, and by less than the window's reach. nn::pad does all other padding.
#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include <lockstep/nn/init.hpp>
#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "graph/rearrange.hpp"
#include "nn/rules.hpp"
#include "nn/windows.hpp"

namespace lockstep::nn {
namespace {

Traits conv_traits(const kernels::ConvWindow& window) {
  return {.layout = LayoutRule::image, .spatial_axes = static_cast<int>(window.axes.size())};
}

std::string format_conv(const kernels::ConvWindow& window, std::int64_t groups) {
  return format_window(window) + (groups == 1 ? "" : fmt::format(" groups {}", groups));
}

class Conv final : public Builtin<kernels::Conv> {
 public:
  Conv(const kernels::Conv& spec, const Shape& result) : Builtin(spec), result_(result) {}

  std::string describe() const override {
    return fmt::format("conv {}{}{}", format_conv(spec().window, spec().groups),
                       spec().bias ? " + bias" : "", spec().relu ? " + relu" : "");
  }
  Traits traits() const override { return conv_traits(spec().window); }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0].with(result_)};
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
    return std::make_shared<Conv>(fused, result_);
  }

 private:
  Shape result_;
};

class ConvTranspose final : public Builtin<kernels::ConvBackwardData> {
 public:
  ConvTranspose(const kernels::ConvBackwardData& spec, const Shape& result)
      : Builtin(spec), result_(result) {}

  std::string describe() const override {
    return fmt::format("conv transpose {} (to {})", format_conv(spec().window, spec().groups),
                       to_string(result_));
  }
  Traits traits() const override { return conv_traits(spec().window); }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0].with(result_)};
  }

  void backward(Backward& pass) const override {
    const Value x = pass.inputs[0];
    const Value weight = pass.inputs[1];
    const Value dy = pass.output_gradients[0];
    pass.input_gradients[1] = call({"conv transpose backward weights",
                                    kernels::ConvBackwardWeights{spec().window, spec().groups},
                                    {dy, x},
                                    {weight.type()},
                                    traits()})[0];
    pass.input_gradients[0] = call({"conv transpose backward data",
                                    kernels::Conv{spec().window, spec().groups},
                                    {dy, weight},
                                    {x.type()},
                                    traits()})[0];
  }

 private:
  Shape result_;
};

enum class ConvKind : std::uint8_t { plain, transposed };

void require_groups(std::string_view who, std::int64_t groups, std::int64_t in, std::int64_t out) {
  if (groups < 1 || in % groups != 0 || out % groups != 0) {
    reject("{}: {} groups do not divide both {} input and {} output channels", who, groups, in,
           out);
  }
}

/// Throws unless the weight and the bias fit `x`, and returns the channels of the result.
std::int64_t output_channels(std::string_view who, ConvKind kind, Value x, Value weight, Value bias,
                             std::int64_t groups) {
  const int axes = spatial_axes(who, x);
  for (const Value given : {weight, bias ? bias : weight}) {
    require_floats(who, given.type());
    if (given.type().per_example) {
      reject("{}: the weight and the bias may not depend on the example{}", who,
             origins_of({given}));
    }
  }
  const Shape shape = weight.shape();
  const std::int64_t in = x.shape()[0];
  const bool is_plain = kind == ConvKind::plain;
  if (groups < 1 || in % groups != 0 || shape.rank() != axes + 2 ||
      (is_plain ? shape[1] != in / groups : shape[0] != in)) {
    reject("{}: {} in {} group(s) needs a weight of [{}, kernel...], not {}{}", who,
           to_string(x.shape()), groups,
           is_plain ? "channels, input channels / groups" : "input channels, channels / groups",
           to_string(shape), origins_of({x, weight}));
  }
  const std::int64_t out = is_plain ? shape[0] : shape[1] * groups;
  require_groups(who, groups, in, out);
  if (bias && bias.shape() != Shape{out}) {
    reject("{}: a weight of {} needs a bias of [{}], not {}{}", who, to_string(shape), out,
           to_string(bias.shape()), origins_of({weight, bias}));
  }
  return out;
}

std::vector<Sliding> window_of(std::string_view who, Value x, Value weight,
                               const ConvSettings& settings) {
  const Shape shape = weight.shape();
  return sliding_by_axis(who, x, std::vector(shape.begin() + 2, shape.end()), settings.stride,
                         settings.padding, settings.dilation);
}

/// Reflecting and circular padding copy each element at most once at each end.
void require_room_to_pad(std::string_view who, Value x, const std::vector<Sliding>& window,
                         PadMode mode) {
  if (mode != PadMode::reflect && mode != PadMode::circular) return;
  for (int axis = 1; const Sliding& sliding : window) {
    const std::int64_t most = x.shape()[axis] - (mode == PadMode::reflect ? 1 : 0);
    if (const std::int64_t amount = std::max(sliding.before, sliding.after); amount > most) {
      reject("{}: axis {} of {} takes a {} padding of at most {}, not {}{}", who, axis,
             to_string(x.shape()), mode == PadMode::reflect ? "reflecting" : "circular", most,
             amount, origins_of({x}));
    }
    ++axis;
  }
}

Value convolve(std::string_view who, Value x, Value weight, Value bias,
               const ConvSettings& settings) {
  const std::int64_t channels =
      output_channels(who, ConvKind::plain, x, weight, bias, settings.groups);
  if (std::ranges::any_of(settings.output_padding.list, [](std::int64_t n) { return n != 0; })) {
    reject("{}: only a transposed convolution has an output padding", who);
  }
  const std::vector<Sliding> window = window_of(who, x, weight, settings);
  const Shape result = slid_shape(who, x, window).with(0, channels);
  require_room_to_pad(who, x, window, settings.padding_mode);

  std::vector<kernels::ConvAxis> axes;
  std::vector<std::int64_t> rest;
  for (const Sliding& sliding : window) {
    const std::int64_t padding =
        settings.padding_mode == PadMode::constant
            ? std::min({sliding.before, sliding.after, sliding.reach() - 1})
            : 0;
    axes.push_back({sliding.size, sliding.stride, padding, sliding.dilation});
    rest.insert(rest.begin(), {sliding.before - padding, sliding.after - padding});
  }
  if (!x.type().per_example) x = broadcast(x, x.shape(), true);
  std::vector inputs{pad(x, rest, settings.padding_mode), weight};
  if (bias) inputs.push_back(bias);
  const kernels::Conv spec{kernels::ConvWindow(axes), settings.groups, inputs.size() == 3};
  return x.graph().apply(std::make_shared<Conv>(spec, result), inputs)[0];
}

Value convolve_transposed(std::string_view who, Value x, Value weight, Value bias,
                          const ConvSettings& settings) {
  Shape computed{output_channels(who, ConvKind::transposed, x, weight, bias, settings.groups)};
  if (settings.padding.is_same || settings.padding_mode != PadMode::constant) {
    reject("{}: a transposed convolution has neither \"same\" padding nor a padding mode", who);
  }
  const auto output_padding = sizes_by_axis(who, "output padding", settings.output_padding, x, 0);

  std::vector<kernels::ConvAxis> axes;
  std::vector<std::int64_t> rest;
  for (const Sliding& sliding : window_of(who, x, weight, settings)) {
    const std::int64_t added = output_padding[axes.size()];
    if (added >= std::max(sliding.stride, sliding.dilation)) {
      reject("{}: an output padding of {} is below neither the stride of {} nor the dilation of {}",
             who, added, sliding.stride, sliding.dilation);
    }
    // The windows cover `whole` elements, of which the result lacks some at each end.
    const std::int64_t whole = (x.shape()[computed.rank()] - 1) * sliding.stride + sliding.reach();
    const std::int64_t lacks_after = sliding.after - added;
    if (sliding.before + std::max<std::int64_t>(lacks_after, 0) >= whole) {
      reject("{}: a padding of {} and {} leaves nothing of the {} elements that {} gives{}", who,
             sliding.before, sliding.after, whole, to_string(x.shape()), origins_of({x}));
    }
    // The kernel takes its padding off both ends, and can give back less than a stride at the end.
    const std::int64_t padding = std::clamp<std::int64_t>(
        std::min(sliding.before, lacks_after + sliding.stride - 1), 0, sliding.reach() - 1);
    const std::int64_t back =
        std::clamp<std::int64_t>(padding - lacks_after, 0, sliding.stride - 1);
    axes.push_back({sliding.size, sliding.stride, padding, sliding.dilation});
    computed = computed.append(whole - 2 * padding + back);
    rest.insert(rest.begin(), {padding - sliding.before, padding - back - lacks_after});
  }
  if (!x.type().per_example) x = broadcast(x, x.shape(), true);
  const kernels::ConvBackwardData spec{kernels::ConvWindow(axes), settings.groups};
  const Value y =
      pad(x.graph().apply(std::make_shared<ConvTranspose>(spec, computed), {x, weight})[0], rest);
  return bias ? y + view_as(bias, with_rank({}, computed.rank()).with(0, computed[0])) : y;
}

Value conv_layer(std::string_view name, ConvKind kind, int axes, Value x,
                 const ConvOptions& options) {
  require_spatial_axes(name, x, axes);
  const std::int64_t in = x.shape()[0];
  const std::int64_t out = options.channels;
  if (out < 1) reject("{}: expected at least 1 channel, found {}", name, out);
  require_groups(name, options.groups, in, out);

  const bool is_plain = kind == ConvKind::plain;
  Shape shape = is_plain ? Shape{out, in / options.groups} : Shape{in, out / options.groups};
  for (const std::int64_t size : sizes_by_axis(name, "kernel size", options.kernel, x)) {
    shape = shape.append(size);
  }
  // PyTorch takes the fan-in from the weight's second axis, also where that counts the outputs.
  const Initializer by_default = init::fan_in(shape.elements() / shape[0]);
  Graph& graph = x.graph();
  const Value weight = graph.parameter(member(name, "weight"), shape,
                                       {options.weight_init ? options.weight_init : by_default});
  const Value bias = options.bias ? graph.parameter(member(name, "bias"), {out},
                                                    {.init = by_default, .decays = false})
                                  : Value();
  return (is_plain ? convolve : convolve_transposed)(
      name, x, weight, bias,
      {options.stride, options.padding, options.groups, options.dilation, options.padding_mode,
       options.output_padding});
}

}  // namespace

Value conv1d(std::string_view name, Value x, const ConvOptions& options) {
  return conv_layer(name, ConvKind::plain, 1, x, options);
}

Value conv2d(std::string_view name, Value x, const ConvOptions& options) {
  return conv_layer(name, ConvKind::plain, 2, x, options);
}

Value conv3d(std::string_view name, Value x, const ConvOptions& options) {
  return conv_layer(name, ConvKind::plain, 3, x, options);
}

Value conv_transpose1d(std::string_view name, Value x, const ConvOptions& options) {
  return conv_layer(name, ConvKind::transposed, 1, x, options);
}

Value conv_transpose2d(std::string_view name, Value x, const ConvOptions& options) {
  return conv_layer(name, ConvKind::transposed, 2, x, options);
}

Value conv_transpose3d(std::string_view name, Value x, const ConvOptions& options) {
  return conv_layer(name, ConvKind::transposed, 3, x, options);
}

Value conv(Value x, Value weight, Value bias, const ConvSettings& settings) {
  return convolve("conv", x, weight, bias, settings);
}

Value conv_transpose(Value x, Value weight, Value bias, const ConvSettings& settings) {
  return convolve_transposed("conv_transpose", x, weight, bias, settings);
}

}  // namespace lockstep::nn
