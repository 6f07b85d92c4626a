// Radford et al., "Language models are unsupervised multitask learners", 2019.
#include <cmath>
#include <string>

#include <lockstep/models/models.hpp>
#include <lockstep/nn/init.hpp>
#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/ops.hpp>

namespace lockstep::models {
namespace {

constexpr float init_stddev = 0.02F;

Value project(const std::string& name, Value x, std::int64_t units, float scale = 1) {
  return nn::linear(name, x, units,
                    {.weight_init = nn::init::normal(scale * init_stddev),
                     .bias_init = nn::init::constant(0),
                     .inputs_first = true});
}

Value transformer_block(const std::string& name, Value x, const GptSize& size, float dropout) {
  // Each block adds to the residual stream twice. This scale keeps its variance from growing with
  // depth.
  const float scale = 1 / std::sqrt(static_cast<float>(2 * size.layers));
  const auto add_back = [&](const std::string& part, Value y) {
    y = project(name + part + ".c_proj", y, size.width, scale);
    x = nn::add(x, nn::dropout(name + part, y, dropout));
  };
  const Value qkv =
      project(name + ".attn.c_attn", nn::layer_norm(name + ".ln_1", x), 3 * size.width);
  add_back(".attn", nn::attention(qkv, size.heads, true));
  const Value wide = project(name + ".mlp.c_fc", nn::layer_norm(name + ".ln_2", x), 4 * size.width);
  add_back(".mlp", nn::gelu_tanh(wide));
  return x;
}

}  // namespace

Model gpt(const GptSize& size, const GptOptions& options) {
  return Model([size, options](Graph& graph) {
    const Initializer init = nn::init::normal(init_stddev);
    Value x =
        graph.input("input", {options.tokens > 0 ? options.tokens : size.context}, DType::i32);
    x = nn::embedding("wte", x, {size.vocabulary, size.width, init});
    x = nn::dropout("drop", nn::add_positions("wpe", x, size.context, init), options.dropout);
    for (std::int64_t layer = 0; layer < size.layers; ++layer) {
      x = transformer_block("h." + std::to_string(layer), x, size, options.dropout);
    }
    const Value logits =
        nn::linear("wte", nn::layer_norm("ln_f", x), size.vocabulary, {.bias = false});
    add_objective(logits, {.label_smoothing = options.label_smoothing});
  });
}

}  // namespace lockstep::models
