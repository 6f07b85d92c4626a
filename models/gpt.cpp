// Radford et al., "Language models are unsupervised multitask learners", 2019.
#include <cmath>
#include <string>

#include <lockstep/nn/init.hpp>
#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/ops.hpp>

#include "models/transformer.hpp"

namespace lockstep::models {
namespace {

Value gpt_block(const std::string& name, Value x, const GptSize& size, TokenRow& row,
                float dropout) {
  const auto project = [&](const std::string& layer, Value input, std::int64_t units,
                           float scale = 1) {
    return nn::linear(name + layer, input, units,
                      {.weight_init = nn::init::normal(scale * size.init_stddev),
                       .bias_init = nn::init::constant(0),
                       .inputs_first = true});
  };
  const auto norm = [&](const char* layer) {
    return nn::layer_norm(name + layer, x, size.epsilon);
  };
  // Each block adds to the residual stream twice. This scale keeps its variance from growing with
  // depth.
  const float scale = 1 / std::sqrt(static_cast<float>(2 * size.layers));
  const auto add_back = [&](const std::string& part, Value y) {
    x = nn::add(x,
                nn::dropout(name + part, project(part + ".c_proj", y, size.width, scale), dropout));
  };
  const Value qkv = project(".attn.c_attn", norm(".ln_1"), 3 * size.width);
  add_back(".attn", row.attend(name + ".attn.attn_dropout", qkv, size.heads));
  const std::int64_t hidden = size.hidden > 0 ? size.hidden : 4 * size.width;
  add_back(".mlp", activate(size.activation, project(".mlp.c_fc", norm(".ln_2"), hidden)));
  return x;
}

}  // namespace

Model gpt(const GptSize& size, const GptOptions& options) {
  return Model([size, options](Graph& graph) {
    TokenRow row(graph, options, size.context, size.layers, size.width);
    const Initializer init = nn::init::normal(size.init_stddev);
    Value x = nn::embedding("wte", row.ids(), {size.vocabulary, size.width, init});
    x = row.positions()
            ? x + nn::embedding("wpe", row.positions(), {size.context, size.width, init})
            : nn::add_positions("wpe", x, size.context, init);
    x = nn::dropout("drop", x, options.embedding_dropout.value_or(options.dropout));
    for (std::int64_t layer = 0; layer < size.layers; ++layer) {
      x = gpt_block("h." + std::to_string(layer), x, size, row, options.dropout);
    }
    row.finish(nn::linear(size.tied ? "wte" : "lm_head", nn::layer_norm("ln_f", x, size.epsilon),
                          size.vocabulary, {.bias = false, .weight_init = init}));
  });
}

}  // namespace lockstep::models
