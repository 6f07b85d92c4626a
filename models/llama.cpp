// Touvron et al., "LLaMA: Open and efficient foundation language models", 2023. Qwen 2 adds biases
// to it, and Qwen 3 a norm for each head of the queries and keys.
#include <string>

#include <lockstep/nn/init.hpp>
#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/ops.hpp>

#include "models/transformer.hpp"

namespace lockstep::models {
namespace {

/// The results of the norms and of the gate are a third of the activations, and cost next to
/// nothing to compute again in the backward pass. No GEMM runs twice.
Value llama_block(const std::string& name, Value x, const LlamaSize& size, TokenRow& row,
                  const nn::RotaryEmbedding& rotate, float dropout) {
  Graph& graph = x.graph();
  const auto project = [&](const char* layer, Value input, std::int64_t units, bool bias) {
    return nn::linear(name + layer, input, units,
                      {bias, nn::init::normal(size.init_stddev), nn::init::constant(0)});
  };
  const auto norm = [&](const char* layer, Value input) {
    return nn::rms_norm(name + layer, input, size.epsilon);
  };
  const auto norm_heads = [&](const char* layer, Value heads) {
    if (!size.qk_norm) return heads;
    return nn::reshape(norm(layer, nn::reshape(heads, {-1, size.head_width})), heads.shape());
  };

  Value q, k, v;
  graph.recompute([&] {
    const Value h = norm(".input_layernorm", x);
    q = project(".self_attn.q_proj", h, size.heads * size.head_width, size.qkv_bias);
    k = project(".self_attn.k_proj", h, size.key_heads * size.head_width, size.qkv_bias);
    v = project(".self_attn.v_proj", h, size.key_heads * size.head_width, size.qkv_bias);
  });
  q = rotate(norm_heads(".self_attn.q_norm", q));
  k = rotate(norm_heads(".self_attn.k_norm", k));
  Value y = row.attend(name + ".self_attn.dropout", q, k, v, size.heads);
  y = project(".self_attn.o_proj", y, size.width, size.output_bias);
  x += nn::dropout(name + ".self_attn", y, dropout);

  Value gate, up;
  graph.recompute([&] {
    const Value h = norm(".post_attention_layernorm", x);
    gate = project(".mlp.gate_proj", h, size.hidden, size.mlp_bias);
    up = project(".mlp.up_proj", h, size.hidden, size.mlp_bias);
  });
  graph.recompute([&] {
    y = project(".mlp.down_proj", activate(size.activation, gate) * up, size.width, size.mlp_bias);
    x += nn::dropout(name + ".mlp", y, dropout);
  });
  return x;
}

}  // namespace

Model llama(const LlamaSize& size, const GptOptions& options) {
  return Model([size, options](Graph& graph) {
    TokenRow row(graph, options, size.context, size.layers, size.key_heads * size.head_width);
    const nn::RotaryEmbedding rotate(graph, row.ids().shape()[0],
                                     {.head_width = size.head_width,
                                      .positions = row.positions(),
                                      .context = row.span(),
                                      .frequencies = size.rotary_frequencies,
                                      .scale = size.rotary_scale});
    const Initializer init = nn::init::normal(size.init_stddev);
    const char* const table = "model.embed_tokens";
    Value x = nn::embedding(table, row.ids(), {size.vocabulary, size.width, init});
    if (size.padding_token) {
      x = nn::where(nn::unsqueeze(row.ids() == *size.padding_token, 1), nn::detach(x), x);
    }
    x = nn::dropout("drop", x, options.embedding_dropout.value_or(options.dropout));
    for (std::int64_t layer = 0; layer < size.layers; ++layer) {
      x = llama_block("model.layers." + std::to_string(layer), x, size, row, rotate,
                      options.dropout);
    }
    row.finish(nn::linear(size.tied ? table : "lm_head",
                          nn::rms_norm("model.norm", x, size.epsilon), size.vocabulary,
                          {.bias = false, .weight_init = init}));
  });
}

}  // namespace lockstep::models
