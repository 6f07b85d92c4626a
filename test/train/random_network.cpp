#include "train/random_network.hpp"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include <fmt/core.h>

namespace lockstep::test {
namespace {

constexpr std::int64_t vocabulary = 23;

/// Numbers from -1 to 1, and classes. A small generator keeps wide inputs cheap in a debug build.
data::Dataset random_data(const std::vector<data::Field>& fields, std::int64_t examples) {
  return data::from_function(examples, fields, [=](const data::ExampleKey& key, data::Example to) {
    std::uint32_t bits = Random(0, Purpose::named("examples")).bits(key.id);
    const auto next = [&] { return (bits = bits * 1664525U + 1013904223U) >> 8U; };
    for (std::size_t index = 0; index < fields.size(); ++index) {
      if (const std::int64_t classes = fields[index].classes; classes > 0) {
        for (std::int32_t& value : to.field<std::int32_t>(index)) {
          value = static_cast<std::int32_t>(next() % classes);
        }
      } else {
        for (float& value : to.field<float>(index))
          value = static_cast<float>(next()) * 0x1p-23F - 1;
      }
    }
  });
}

/// Draws the layers one by one, and keeps them so that the model can be recorded many times.
class Builder {
 public:
  using Layer = std::function<Value(const std::string& name, Value x)>;

  Builder(Dice& dice, const NetworkLimits& limits) : dice_(dice), limits_(limits) {}

  RandomNetwork draw(std::int64_t examples) {
    const std::int64_t family = dice_.between(0, 3);
    if (family == 0) {
      draw_convolutions();
    } else if (family == 1) {
      draw_transformer();
    } else {
      // A wide input and a narrow first layer leave a tiny last bucket.
      width_ = dice_.one_in(2) ? dice_.size(8, 300) : dice_.size(300, 13'000);
      input_ = {width_};
    }
    for (std::int64_t left = dice_.between(family > 1 ? 1 : 0, 3); left > 0; --left) {
      add_dense(dice_.size(4, 200));
    }
    if (limits_.weights > 0) {
      const std::int64_t units =
          std::max<std::int64_t>(std::llround(std::sqrt(limits_.weights)) / 4, 4);
      if (width_ < units) add_dense(units);
      add_dense(std::max<std::int64_t>(limits_.weights / width_, 4));
    }
    return finish(examples);
  }

 private:
  void add(const std::string& description, Layer layer) {
    description_ += ", " + description;
    layers_.push_back(std::move(layer));
  }

  void add_activation() {
    Value (*const function)(Value) =
        limits_.kinks ? nn::relu : dice_.pick({nn::gelu, nn::gelu_tanh, nn::tanh, nn::silu});
    add(limits_.kinks ? "relu" : "activation", [=](auto&, Value x) { return function(x); });
    if (dice_.one_in(4))
      add("dropout", [](auto& name, Value x) { return nn::dropout(name, x, 0.2F); });
  }

  void add_batch_norm() {
    if (!limits_.batch_norm || dice_.one_in(3)) return;
    // A larger epsilon keeps a channel that hardly varies from magnifying the rounding.
    add("batch norm",
        [](auto& name, Value x) { return nn::batch_norm(name, x, {.epsilon = 0.01F}); });
  }

  void add_dense(std::int64_t units) {
    const nn::LinearOptions options{.bias = !dice_.one_in(4), .inputs_first = dice_.one_in(4)};
    add(fmt::format("linear {}{}", units, options.bias ? "" : " without bias"),
        [=](auto& name, Value x) { return nn::linear(name, x, units, options); });
    width_ = units;
    add_batch_norm();
    add_activation();
  }

  void draw_convolutions() {
    std::int64_t channels = dice_.pick<std::int64_t>({1, 3, 4, 16});
    std::int64_t side = dice_.between(4, 12);
    input_ = {channels, side, side};
    for (std::int64_t left = dice_.between(1, 3); left > 0; --left) {
      // Multiples of 16 channels take Winograd's method, and groups take oneDNN.
      nn::Conv2dOptions options{
          .channels = dice_.one_in(2) ? 16 * dice_.between(1, 3) : dice_.between(2, 40),
          .kernel = dice_.pick<std::int64_t>({1, 3, 3, 5}),
          .stride = dice_.one_in(4) ? 2 : 1,
          .bias = !dice_.one_in(3)};
      options.padding = options.kernel / 2;
      if (channels % 2 == 0 && options.channels % 2 == 0 && dice_.one_in(4)) options.groups = 2;
      add(fmt::format("conv {} of size {}, stride {}, groups {}", options.channels,
                      options.kernel.list[0], options.stride.list[0], options.groups),
          [=](auto& name, Value x) { return nn::conv2d(name, x, options); });
      channels = options.channels;
      side = ceil_div(side, options.stride);
      if (side > 1) add_batch_norm();
      add_activation();
      if (side < 4 || dice_.one_in(2)) continue;
      add("pool", [pool = limits_.kinks ? nn::max_pool : nn::average_pool](auto&, Value x) {
        return pool(x, 2, {});
      });
      side /= 2;
    }
    const bool pools = dice_.one_in(2);
    add(pools ? "global pool" : "flatten",
        [=](auto&, Value x) { return pools ? nn::global_pool(x) : nn::flatten(x); });
    width_ = pools ? channels : channels * side * side;
  }

  void draw_transformer() {
    const std::int64_t tokens = dice_.between(2, 20);
    const std::int64_t heads = dice_.between(1, 4);
    const std::int64_t width = heads * dice_.between(4, 20);
    const bool causal = dice_.one_in(2);
    input_ = {tokens};
    has_tokens_ = true;
    add(fmt::format("embedding {}", width), [=](auto& name, Value ids) {
      const Value x = nn::embedding(name, ids, {.entries = vocabulary, .width = width});
      return nn::add_positions(name + "_positions", x, tokens);
    });
    for (std::int64_t left = dice_.between(1, 2); left > 0; --left) {
      add(fmt::format("attention with {} heads", heads), [=](auto& name, Value x) {
        const Value qkv = nn::linear(name + "_qkv", nn::layer_norm(name + "_norm", x), 3 * width);
        return nn::add(x, nn::linear(name, nn::attention(qkv, heads, causal), width));
      });
    }
    add("mean", [](auto&, Value x) { return nn::mean(x, 0); });
    width_ = width;
  }

  RandomNetwork finish(std::int64_t examples) {
    const std::int64_t outputs = dice_.size(2, 40);
    const bool has_classes = !dice_.one_in(3);
    const DType type = has_tokens_ ? DType::i32 : DType::f32;
    const Model model([=, layers = layers_, input = input_](Graph& graph) {
      Value x = graph.input("input", input, type);
      for (int index = 0; const Layer& layer : layers)
        x = layer(fmt::format("layer{}", index++), x);
      x = nn::linear("head", x, outputs);
      graph.minimize(has_classes ? nn::cross_entropy(x, graph.labels("label"))
                                 : nn::mse(x, graph.input("label", {outputs})));
    });
    const data::Field label = has_classes ? data::Field{"label", DType::i32, {}, outputs}
                                          : data::Field{"label", DType::f32, {outputs}};
    const data::Field input{"input", type, input_, has_tokens_ ? vocabulary : 0};
    return {model, random_data({input, label}, examples),
            fmt::format("input {}{}, head {}", to_string(input_), description_, outputs)};
  }

  Dice& dice_;
  NetworkLimits limits_;
  Shape input_;
  bool has_tokens_ = false;
  /// Of the last layer, once that gives a vector.
  std::int64_t width_ = 0;
  std::vector<Layer> layers_;
  std::string description_;
};

}  // namespace

RandomNetwork draw_network(Dice& dice, const NetworkLimits& limits, std::int64_t examples) {
  return Builder(dice, limits).draw(examples);
}

}  // namespace lockstep::test
