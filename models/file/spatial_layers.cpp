// The types of layer for signals, images and volumes.
#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/ops.hpp>

#include "models/file/layer_types.hpp"

namespace lockstep::models {
namespace {

constexpr Bounds any_window{1, 128};
constexpr Bounds any_dilation{1, 1 << 16};
constexpr Bounds any_padding{0, any_dilation.most};
constexpr std::int64_t most_axes = 3;

nn::Padding read_padding(Table& table) {
  if (table.has_text("padding")) {
    const std::array<std::string, 2> words{"valid", "same"};
    return table.choice("padding", words) == 1U ? nn::Padding::same() : nn::Padding();
  }
  std::vector<nn::Padding::Ends> ends;
  for (const auto& [before, after] : table.pairs("padding", any_padding, most_axes)) {
    ends.emplace_back(before, after);
  }
  return ends.empty() ? nn::Padding() : nn::Padding(ends);
}

nn::PadMode read_pad_mode(Table& table, std::string_view key) {
  // These are in the order of the enum.
  const std::array<std::string, 4> modes{"constant", "reflect", "replicate", "circular"};
  return static_cast<nn::PadMode>(table.choice(key, modes).value_or(0));
}

using Convolve = Value (*)(std::string_view, Value, const nn::ConvOptions&);

Recorder read_convolution(const LayerSpec& layer, Convolve convolve, bool transposed) {
  Table& table = layer.table;
  const Outputs channels(table, "channels");
  nn::ConvOptions stated{.kernel = table.each("kernel", any_window, most_axes, 3),
                         .stride = table.each("stride", any_window, most_axes, 1),
                         .padding = read_padding(table),
                         .groups = table.integer("groups", any_size, 1),
                         .bias = table.flag("bias", true),
                         .dilation = table.each("dilation", any_dilation, most_axes, 1)};
  if (transposed) {
    stated.output_padding = table.each("output_padding", any_padding, most_axes, 0);
  } else {
    stated.padding_mode = read_pad_mode(table, "padding_mode");
  }
  const Init init(table);
  return [=](const LayerCall& call) {
    nn::ConvOptions options = stated;
    options.channels = channels.in(call.task);
    const std::vector<std::int64_t>& kernel = options.kernel.list;
    std::int64_t fan_out = options.channels;
    for (int axis = 0; axis < std::min<int>(call.x().shape().rank() - 1, most_axes); ++axis) {
      fan_out *= kernel[static_cast<std::size_t>(axis) % kernel.size()];
    }
    options.weight_init = init.with(fan_out);
    return convolve(call.name, call.x(), options);
  };
}

template <Convolve Function, bool Transposed = false>
constexpr LayerType convolution(std::string_view name, int axes) {
  return {
      .name = name,
      .read = [](const LayerSpec& layer) { return read_convolution(layer, Function, Transposed); },
      .ties = true,
      .takes = {.rank = 1 + axes, .channels = true}};
}

nn::PoolOptions read_pooling(Table& table) {
  return {.stride = table.has("stride") ? table.each("stride", any_window, most_axes)
                                        : std::vector<std::int64_t>{0},
          .padding = read_padding(table),
          .ceil_mode = table.flag("ceil_mode", false)};
}

Recorder max_pool(const LayerSpec& layer) {
  const std::vector<std::int64_t> kernel = layer.table.each("kernel", any_window, most_axes);
  const nn::PoolOptions options = read_pooling(layer.table);
  return [=](const LayerCall& call) { return nn::max_pool(call.x(), kernel, options); };
}

Recorder average_pool(const LayerSpec& layer) {
  const std::vector<std::int64_t> kernel = layer.table.each("kernel", any_window, most_axes);
  nn::PoolOptions options = read_pooling(layer.table);
  options.count_include_pad = layer.table.flag("count_include_pad", true);
  return [=](const LayerCall& call) { return nn::average_pool(call.x(), kernel, options); };
}

template <Value (*Pool)(Value, const nn::PerAxis<std::int64_t>&)>
Recorder adaptive_pool(const LayerSpec& layer) {
  const std::vector<std::int64_t> size = layer.table.each("size", any_size, most_axes);
  return [=](const LayerCall& call) { return Pool(call.x(), size); };
}

Recorder interpolate(const LayerSpec& layer) {
  Table& table = layer.table;
  nn::InterpolateOptions stated;
  if (table.has("size")) stated.size = table.each("size", any_size, most_axes);
  stated.scale_factor = table.reals("scale_factor", 1.0 / 128, 128, most_axes);
  const Link like = layer.link("like");
  // These are in the order of the enum.
  const std::array<std::string, 3> modes{"nearest", "nearest_exact", "linear"};
  stated.mode = static_cast<nn::Interpolation>(table.choice("mode", modes).value_or(0));
  stated.align_corners = table.flag("align_corners", false);
  table.require_one_of({"size", "scale_factor", "like"});
  return [=](const LayerCall& call) {
    nn::InterpolateOptions options = stated;
    if (like) {
      const Shape shape = call.linked(like).shape();
      for (int axis = 1; axis < shape.rank(); ++axis) options.size.list.push_back(shape[axis]);
    }
    return nn::interpolate(call.x(), options);
  };
}

Recorder pad(const LayerSpec& layer) {
  const std::vector<std::int64_t> amounts =
      layer.table.integers("padding", {-any_padding.most, any_padding.most},
                           {2, std::int64_t{2} * (Shape::max_rank - 1)});
  const nn::PadMode mode = read_pad_mode(layer.table, "mode");
  const float value = layer.table.real("value", -1e9F, 1e9F, 0);
  return [=](const LayerCall& call) { return nn::pad(call.x(), amounts, mode, value); };
}

Recorder batch_norm(const LayerSpec& layer) {
  nn::BatchNormOptions options;
  options.epsilon = layer.table.real("epsilon", 0, 1, options.epsilon);
  options.momentum = layer.table.real("momentum", 0, 1, options.momentum);
  return [=](const LayerCall& call) { return nn::batch_norm(call.name, call.x(), options); };
}

template <class Options>
Options read_channel_norm(Table& table) {
  const Options usual;
  return {table.real("epsilon", 0, 1, usual.epsilon), table.flag("affine", usual.affine)};
}

Recorder group_norm(const LayerSpec& layer) {
  const std::int64_t groups = layer.table.integer("groups", any_size);
  const auto options = read_channel_norm<nn::GroupNormOptions>(layer.table);
  return
      [=](const LayerCall& call) { return nn::group_norm(call.name, call.x(), groups, options); };
}

Recorder instance_norm(const LayerSpec& layer) {
  const auto options = read_channel_norm<nn::InstanceNormOptions>(layer.table);
  return [=](const LayerCall& call) { return nn::instance_norm(call.name, call.x(), options); };
}

constexpr auto spatial_types = std::to_array<LayerType>({
    convolution<nn::conv1d>("conv1d", 1),
    convolution<nn::conv2d>("conv2d", 2),
    convolution<nn::conv3d>("conv3d", 3),
    convolution<nn::conv_transpose1d, true>("conv_transpose1d", 1),
    convolution<nn::conv_transpose2d, true>("conv_transpose2d", 2),
    convolution<nn::conv_transpose3d, true>("conv_transpose3d", 3),
    {.name = "max_pool", .read = max_pool, .takes = same_axes},
    {.name = "average_pool", .read = average_pool, .takes = same_axes},
    {.name = "adaptive_max_pool", .read = adaptive_pool<nn::adaptive_max_pool>, .takes = same_axes},
    {.name = "adaptive_average_pool",
     .read = adaptive_pool<nn::adaptive_average_pool>,
     .takes = same_axes},
    {"global_pool", unary<nn::global_pool>},
    {.name = "interpolate", .read = interpolate, .takes = same_axes},
    {.name = "pad", .read = pad, .takes = same_axes},
    {.name = "batch_norm", .read = batch_norm, .takes = same_axes},
    {.name = "group_norm", .read = group_norm, .ties = true, .takes = same_axes},
    {.name = "instance_norm", .read = instance_norm, .ties = true, .takes = same_axes},
});

}  // namespace

std::span<const LayerType> spatial_layer_types() {
  return spatial_types;
}

}  // namespace lockstep::models
