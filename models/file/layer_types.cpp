// One function for each type of layer. It reads the keys, and returns what records the layer.
#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/format.h>

#include <lockstep/nn/init.hpp>
#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "models/file/architecture.hpp"

namespace lockstep::models {
namespace {

constexpr Bounds any_window{1, 128};
constexpr Bounds any_padding{0, any_window.most};
constexpr Bounds any_axis{-Shape::max_rank, Shape::max_rank - 1};
constexpr Bounds two_or_more{2, most_layers};

/// A number of outputs, or "classes".
class Outputs {
 public:
  Outputs(Table& table, std::string_view key)
      : count_(table.says(key, "classes") ? 0 : table.integer(key, any_size)) {}

  bool are_classes() const { return count_ == 0; }
  std::int64_t in(const Task& task) const {
    if (!are_classes()) return count_;
    if (task.classes) return *task.classes;
    reject("the number of classes is not known. Set classes at the top of the file");
  }

 private:
  std::int64_t count_;
};

/// The key `init`: the standard deviation of a normal distribution, or "he".
class Init {
 public:
  explicit Init(Table& table) : he_(table.says("init", "he")) {
    if (!he_ && table.has("init")) stddev_ = table.real("init", 0, 100);
  }

  /// Returns an empty initializer, which means the layer's default, if the key is not given.
  Initializer with(std::int64_t fan_out) const {
    if (he_) return nn::init::normal(std::sqrt(2 / static_cast<float>(fan_out)));
    return stddev_ ? nn::init::normal(*stddev_) : Initializer{};
  }

 private:
  bool he_;
  std::optional<float> stddev_;
};

int read_axis(Table& table, std::optional<std::int64_t> fallback = {}) {
  return static_cast<int>(table.integer("axis", any_axis, fallback));
}

Recorder linear(const LayerSpec& layer) {
  const Outputs units(layer.table, "units");
  const bool bias = layer.table.flag("bias", !layer.tied_to_embedding);
  const bool inputs_first = layer.table.flag("inputs_first", false);
  const Init init(layer.table);
  return [=](const LayerCall& call) {
    const Initializer weight = init.with(units.in(call.task));
    return nn::linear(call.name, call.x(), units.in(call.task),
                      {.bias = bias,
                       .weight_init = weight,
                       .bias_init = weight ? nn::init::constant(0) : Initializer{},
                       .inputs_first = inputs_first,
                       .head = units.are_classes()});
  };
}

Recorder conv2d(const LayerSpec& layer) {
  Table& table = layer.table;
  const Outputs channels(table, "channels");
  const std::int64_t kernel = table.integer("kernel", any_window, 3);
  const bool same = table.says("padding", "same");
  if (same && kernel % 2 == 0) table.location("padding").refuse("\"same\" needs an odd kernel");
  const nn::Conv2dOptions stated{
      .kernel = kernel,
      .stride = table.integer("stride", any_window, 1),
      .padding = same ? kernel / 2 : table.integer("padding", any_padding, 0),
      .groups = table.integer("groups", any_size, 1),
      .bias = table.flag("bias", true)};
  const Init init(table);
  return [=](const LayerCall& call) {
    nn::Conv2dOptions options = stated;
    options.channels = channels.in(call.task);
    options.weight_init = init.with(options.channels * kernel * kernel);
    return nn::conv2d(call.name, call.x(), options);
  };
}

Recorder batch_norm(const LayerSpec& layer) {
  nn::BatchNormOptions options;
  options.epsilon = layer.table.real("epsilon", 0, 1, options.epsilon);
  options.momentum = layer.table.real("momentum", 0, 1, options.momentum);
  return [=](const LayerCall& call) { return nn::batch_norm(call.name, call.x(), options); };
}

Recorder layer_norm(const LayerSpec& layer) {
  const float epsilon = layer.table.real("epsilon", 0, 1, 1e-5F);
  layer.traits["epsilon"].insert(fmt::to_string(epsilon));
  return [=](const LayerCall& call) { return nn::layer_norm(call.name, call.x(), epsilon); };
}

Recorder embedding(const LayerSpec& layer) {
  if (!layer.tokens.are_input()) {
    layer.table.location().refuse(
        "an embedding takes tokens.\nSet vocabulary, or language_model, at the top of the file.");
  }
  const std::int64_t width = layer.table.integer("width", any_size);
  const Init init(layer.table);
  return [=, vocabulary = layer.tokens.vocabulary](const LayerCall& call) {
    const std::int64_t entries = vocabulary.value_or(call.task.classes.value_or(0));
    return nn::embedding(call.name, call.x(), {entries, width, init.with(width)});
  };
}

Recorder add_positions(const LayerSpec& layer) {
  const std::int64_t positions =
      layer.table.integer("positions", any_size, layer.tokens.context.value_or(0));
  const Init init(layer.table);
  return [=](const LayerCall& call) {
    const Shape shape = call.x().shape();
    return nn::add_positions(call.name, call.x(), positions > 0 ? positions : shape[-2],
                             init.with(shape[-1]));
  };
}

Recorder attention(const LayerSpec& layer) {
  const bool language_model = layer.tokens.context.has_value();
  const std::int64_t heads = layer.table.integer("heads", any_size);
  layer.traits["heads"].insert(fmt::to_string(heads));
  const bool causal = layer.table.flag("causal", language_model);
  if (language_model && !causal) {
    layer.table.location("causal").refuse(
        "a language model's attention must be causal, or it sees the tokens that it is to predict");
  }
  return [=](const LayerCall& call) { return nn::attention(call.x(), heads, causal); };
}

Recorder dropout(const LayerSpec& layer) {
  const float probability = layer.table.real("probability", 0, 1, 0.5F);
  return [=](const LayerCall& call) {
    return nn::dropout(call.name, call.x(), call.task.dropout.value_or(probability));
  };
}

template <auto Pool>
Recorder pool(const LayerSpec& layer) {
  const std::int64_t kernel = layer.table.integer("kernel", any_window);
  const nn::PoolOptions options{layer.table.integer("stride", any_window, kernel),
                                layer.table.integer("padding", any_padding, 0)};
  return [=](const LayerCall& call) { return Pool(call.x(), kernel, options); };
}

template <Value (*Function)(Value)>
Recorder unary(const LayerSpec& /*layer*/) {
  return [](const LayerCall& call) { return Function(call.x()); };
}

/// Joins the inputs from left to right.
template <Value (*Join)(Value, Value)>
Recorder binary(const LayerSpec& /*layer*/) {
  return [](const LayerCall& call) {
    Value result = call.x();
    for (const Value next : std::span(call.inputs).subspan(1)) result = Join(result, next);
    return result;
  };
}

Recorder scale(const LayerSpec& layer) {
  const float factor = layer.table.real("factor", -1e9F, 1e9F);
  return [=](const LayerCall& call) { return nn::scale(call.x(), factor); };
}

Recorder mean(const LayerSpec& layer) {
  return
      [axis = read_axis(layer.table)](const LayerCall& call) { return nn::mean(call.x(), axis); };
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

constexpr std::size_t activation_count = 6;
constexpr auto types = std::to_array<LayerType>({
    {"relu", unary<nn::relu>},
    {"gelu", unary<nn::gelu>},
    {"gelu_tanh", unary<nn::gelu_tanh>},
    {"tanh", unary<nn::tanh>},
    {"sigmoid", unary<nn::sigmoid>},
    {"silu", unary<nn::silu>},
    {.name = "linear", .read = linear, .ties = true},
    {.name = "conv2d", .read = conv2d, .ties = true},
    {"batch_norm", batch_norm},
    {.name = "layer_norm", .read = layer_norm, .ties = true},
    {"embedding", embedding},
    {"add_positions", add_positions},
    {"attention", attention},
    {"dropout", dropout},
    {"max_pool", pool<nn::max_pool>},
    {"average_pool", pool<nn::average_pool>},
    {"global_pool", unary<nn::global_pool>},
    {"add", binary<nn::add>, two_or_more},
    {"multiply", binary<nn::multiply>, two_or_more},
    {"matmul", binary<nn::matmul>, two_or_more},
    {"concatenate", concatenate, two_or_more},
    {"scale", scale},
    {"mean", mean},
    {"transpose", transpose},
    {"slice", slice},
    {"reshape", reshape},
    {"flatten", unary<nn::flatten>},
});

}  // namespace

std::span<const LayerType> layer_types() {
  return types;
}

std::span<const LayerType> activations() {
  return layer_types().first(activation_count);
}

}  // namespace lockstep::models
