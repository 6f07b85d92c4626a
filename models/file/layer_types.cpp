// One function for each type of layer that suits any shape. It reads the keys, and returns what
// records the layer.
#include "models/file/layer_types.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include <fmt/format.h>

#include <lockstep/nn/init.hpp>
#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"

namespace lockstep::models {
namespace {

constexpr Bounds any_axis{-Shape::max_rank, Shape::max_rank - 1};
constexpr Bounds two_or_more{2, most_layers};

int read_axis(Table& table, std::optional<std::int64_t> fallback = {}) {
  return static_cast<int>(table.integer("axis", any_axis, fallback));
}

std::vector<int> as_axes(const std::vector<std::int64_t>& numbers) {
  std::vector<int> axes;
  for (const std::int64_t number : numbers) axes.push_back(static_cast<int>(number));
  return axes;
}

Recorder linear(const LayerSpec& layer) {
  const Outputs units(layer.table, "units");
  const bool bias = layer.table.flag("bias", !layer.tied_to_embedding);
  const bool inputs_first = layer.table.flag("inputs_first", false);
  const Init init(layer.table);
  return [=](const LayerCall& call) {
    const Objective& objective = call.task.objective;
    // One vector must hold a whole field, as in a dense autoencoder.
    const bool gives_field = units.are_classes() && objective.label_shape &&
                             objective.loss != Loss::cross_entropy && call.x().shape().rank() == 1;
    const std::int64_t count =
        gives_field ? objective.label_shape->elements() : units.in(call.task);
    const Initializer weight = init.with(count);
    return nn::linear(call.name, call.x(), count,
                      {.bias = bias,
                       .weight_init = weight,
                       .bias_init = weight ? nn::init::constant(0) : Initializer{},
                       .inputs_first = inputs_first,
                       .head = units.are_classes()});
  };
}

Recorder layer_norm(const LayerSpec& layer) {
  const float epsilon = layer.table.real("epsilon", 0, 1, 1e-5F);
  layer.traits["epsilon"].insert(fmt::to_string(epsilon));
  return [=](const LayerCall& call) { return nn::layer_norm(call.name, call.x(), epsilon); };
}

Recorder rms_norm(const LayerSpec& layer) {
  const float epsilon = layer.table.real("epsilon", 0, 1, std::numeric_limits<float>::epsilon());
  layer.traits["epsilon"].insert(fmt::to_string(epsilon));
  return [=](const LayerCall& call) { return nn::rms_norm(call.name, call.x(), epsilon); };
}

Recorder dropout(const LayerSpec& layer) {
  const float probability = layer.table.real("probability", 0, 1, 0.5F);
  return [=](const LayerCall& call) {
    return nn::dropout(call.name, call.x(), call.task.dropout.value_or(probability));
  };
}

Recorder stochastic_depth(const LayerSpec& layer) {
  const float probability = layer.table.real("probability", 0, 1);
  return
      [=](const LayerCall& call) { return nn::stochastic_depth(call.name, call.x(), probability); };
}

Recorder leaky_relu(const LayerSpec& layer) {
  const float slope = layer.table.real("slope", -100, 100, 0.01F);
  return [=](const LayerCall& call) { return nn::leaky_relu(call.x(), slope); };
}

Recorder elu(const LayerSpec& layer) {
  const float alpha = layer.table.real("alpha", 0, 100, 1);
  return [=](const LayerCall& call) { return nn::elu(call.x(), alpha); };
}

/// Joins the inputs from left to right.
template <auto Join>
Recorder binary(const LayerSpec& /*layer*/) {
  return [](const LayerCall& call) {
    Value result = call.x();
    for (const Value next : std::span(call.inputs).subspan(1)) result = Join(result, next);
    return result;
  };
}

Value difference(Value a, Value b) {
  return a - b;
}

Value quotient(Value a, Value b) {
  return a / b;
}

template <bool Equal>
Recorder comparison(const LayerSpec& layer) {
  const float value = layer.table.real("value", -1e9F, 1e9F);
  return
      [=](const LayerCall& call) -> Value { return Equal ? call.x() == value : call.x() != value; };
}

Recorder scale(const LayerSpec& layer) {
  const float factor = layer.table.real("factor", -1e9F, 1e9F);
  return [=](const LayerCall& call) { return nn::scale(call.x(), factor); };
}

template <Value (*Reduce)(Value, const nn::Axes&, bool)>
Recorder reduction(const LayerSpec& layer) {
  const std::vector<std::int64_t> stated = layer.table.each("axis", any_axis, Shape::max_rank);
  const bool keep = layer.table.flag("keepdim", false);
  return [keep, axes = as_axes(stated)](const LayerCall& call) {
    return Reduce(call.x(), axes, keep);
  };
}

template <Value (*Function)(Value, int)>
Recorder on_axis(const LayerSpec& layer) {
  return
      [axis = read_axis(layer.table)](const LayerCall& call) { return Function(call.x(), axis); };
}

template <Value (*Function)(Value, int)>
Recorder on_last_axis(const LayerSpec& layer) {
  return [axis = read_axis(layer.table, -1)](const LayerCall& call) {
    return Function(call.x(), axis);
  };
}

Recorder permute(const LayerSpec& layer) {
  const std::vector<int> axes =
      as_axes(layer.table.integers("axes", any_axis, {1, Shape::max_rank}));
  return [=](const LayerCall& call) { return nn::permute(call.x(), axes); };
}

Recorder select_index(const LayerSpec& layer) {
  const int axis = read_axis(layer.table, 0);
  const std::int64_t index = layer.table.integer("index", {-any_size.most, any_size.most});
  return [=](const LayerCall& call) { return nn::select(call.x(), axis, index); };
}

/// With `like`, each element becomes a channel that is constant over another layer's positions.
Recorder expand(const LayerSpec& layer) {
  const Link like = layer.link("like");
  const Shape stated = layer.table.has("shape") ? read_shape(layer.table, "shape") : Shape();
  layer.table.require_one_of({"shape", "like"});
  return [=](const LayerCall& call) {
    if (!like) return nn::expand(call.x(), stated);
    const Shape other = call.linked(like).shape();
    if (other.rank() == 0) return call.x();
    Value x = nn::flatten(call.x());
    while (x.shape().rank() < other.rank()) x = nn::unsqueeze(x, -1);
    return nn::expand(x, other.with(0, x.shape()[0]));
  };
}

Recorder transpose(const LayerSpec& layer) {
  const std::vector<std::int64_t> axes = layer.table.integers("axes", any_axis, {2, 2});
  return [=](const LayerCall& call) {
    return nn::transpose(call.x(), static_cast<int>(axes[0]), static_cast<int>(axes[1]));
  };
}

Recorder concatenate(const LayerSpec& layer) {
  const int axis = read_axis(layer.table, 0);
  return [=](const LayerCall& call) { return nn::concatenate(call.inputs, axis); };
}

Recorder slice(const LayerSpec& layer) {
  const int axis = read_axis(layer.table, 0);
  const Range part{layer.table.integer("start", {0, any_size.most}, 0),
                   layer.table.integer("end", any_size)};
  return [=](const LayerCall& call) { return nn::slice(call.x(), axis, part); };
}

Recorder reshape(const LayerSpec& layer) {
  const std::vector<std::int64_t> stated =
      layer.table.integers("shape", {-1, any_size.most}, {1, Shape::max_rank - 1});
  if (std::ranges::count(stated, -1) > 1 || std::ranges::count(stated, 0) > 0) {
    layer.table.location("shape").refuse("shape: expected positive sizes, and at most one -1");
  }
  return [=](const LayerCall& call) {
    std::vector<std::int64_t> sizes = stated;
    if (const auto open = std::ranges::find(sizes, -1); open != sizes.end()) {
      *open = 1;
      *open = std::max<std::int64_t>(call.x().shape().elements() / Shape(sizes).elements(), 1);
    }
    return nn::reshape(call.x(), Shape(sizes));
  };
}

constexpr auto activation_types = std::to_array<LayerType>({
    {.name = "relu", .read = unary<nn::relu>, .takes = same_axes},
    {.name = "gelu", .read = unary<nn::gelu>, .takes = same_axes},
    {.name = "gelu_tanh", .read = unary<nn::gelu_tanh>, .takes = same_axes},
    {.name = "tanh", .read = unary<nn::tanh>, .takes = same_axes},
    {.name = "sigmoid", .read = unary<nn::sigmoid>, .takes = same_axes},
    {.name = "silu", .read = unary<nn::silu>, .takes = same_axes},
    {.name = "leaky_relu", .read = leaky_relu, .takes = same_axes},
    {.name = "elu", .read = elu, .takes = same_axes},
    {.name = "softplus", .read = unary<nn::softplus>, .takes = same_axes},
    {.name = "mish", .read = unary<nn::mish>, .takes = same_axes},
    {.name = "hardswish", .read = unary<nn::hardswish>, .takes = same_axes},
    {.name = "hardsigmoid", .read = unary<nn::hardsigmoid>, .takes = same_axes},
    {.name = "log_sigmoid", .read = unary<nn::log_sigmoid>, .takes = same_axes},
    {.name = "exp", .read = unary<nn::exp>, .takes = same_axes},
    {.name = "log", .read = unary<nn::log>, .takes = same_axes},
    {.name = "sqrt", .read = unary<nn::sqrt>, .takes = same_axes},
    {.name = "abs", .read = unary<nn::abs>, .takes = same_axes},
    {.name = "square", .read = unary<nn::square>, .takes = same_axes},
    {.name = "sin", .read = unary<nn::sin>, .takes = same_axes},
    {.name = "cos", .read = unary<nn::cos>, .takes = same_axes},
});

constexpr auto general_types = std::to_array<LayerType>({
    {.name = "linear", .read = linear, .ties = true, .takes = same_axes},
    {.name = "layer_norm", .read = layer_norm, .ties = true, .takes = same_axes},
    {.name = "rms_norm", .read = rms_norm, .ties = true, .takes = same_axes},
    {.name = "dropout", .read = dropout, .takes = same_axes},
    {.name = "stochastic_depth", .read = stochastic_depth, .takes = same_axes},
    {.name = "scale", .read = scale, .takes = same_axes},
    {"add", binary<nn::add>, two_or_more},
    {"subtract", binary<difference>, two_or_more},
    {"multiply", binary<nn::multiply>, two_or_more},
    {"divide", binary<quotient>, two_or_more},
    {"matmul", binary<nn::matmul>, two_or_more},
    {"concatenate", concatenate, two_or_more},
    {"equal", comparison<true>},
    {"not_equal", comparison<false>},
    {"mean", reduction<nn::mean>},
    {"sum", reduction<nn::sum>},
    {"amax", reduction<nn::amax>},
    {"cumsum", on_axis<nn::cumsum>},
    {"softmax", on_last_axis<nn::softmax>},
    {"log_softmax", on_last_axis<nn::log_softmax>},
    {"transpose", transpose},
    {"permute", permute},
    {"flip", on_axis<nn::flip>},
    {"slice", slice},
    {"select", select_index},
    {"reshape", reshape},
    {"flatten", unary<nn::flatten>},
    {"unsqueeze", on_axis<nn::unsqueeze>},
    {"squeeze", on_axis<nn::squeeze>},
    {"expand", expand},
});

}  // namespace

std::span<const LayerType> layer_types() {
  static const std::vector<LayerType> all = [] {
    std::vector<LayerType> types;
    for (const auto group : {activations(), std::span<const LayerType>(general_types),
                             spatial_layer_types(), sequence_layer_types()}) {
      types.insert(types.end(), group.begin(), group.end());
    }
    return types;
  }();
  return all;
}

std::span<const LayerType> activations() {
  return activation_types;
}

Outputs::Outputs(Table& table, std::string_view key)
    : count_(table.says(key, "classes") ? 0 : table.integer(key, any_size)) {}

std::int64_t Outputs::in(const Task& task) const {
  if (!are_classes()) return count_;
  if (task.classes) return *task.classes;
  reject("the number of classes is not known. Set classes at the top of the file");
}

Init::Init(Table& table) : he_(table.says("init", "he")) {
  if (!he_ && table.has("init")) stddev_ = table.real("init", 0, 100);
}

Initializer Init::with(std::int64_t fan_out) const {
  if (he_) return nn::init::normal(std::sqrt(2 / static_cast<float>(fan_out)));
  return stddev_ ? nn::init::normal(*stddev_) : Initializer{};
}

}  // namespace lockstep::models
