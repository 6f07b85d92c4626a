// A small Llama: RMS norm, rotary embedding, grouped-query attention and a gated feed-forward
// layer. It learns to continue sequences that repeat their first four tokens.
#include <string>

#include <lockstep/lockstep.hpp>

using namespace lockstep;
constexpr std::int64_t vocabulary = 32, context = 16;
constexpr std::int64_t heads = 4, key_heads = 2, head_width = 8, width = heads * head_width;

Value block(const std::string& name, Value x) {
  const auto project = [&](const char* layer, Value input, std::int64_t units) {
    return nn::linear(name + layer, input, units, {.bias = false});
  };
  const auto rotate = [](Value h) { return nn::rotary_embedding(h, {.head_width = head_width}); };

  Value h = nn::rms_norm(name + ".input_layernorm", x, 1e-5F);
  const Value q = rotate(project(".self_attn.q_proj", h, width));
  const Value k = rotate(project(".self_attn.k_proj", h, key_heads * head_width));
  const Value v = project(".self_attn.v_proj", h, key_heads * head_width);
  h = nn::attention(name, q, k, v, {.heads = heads, .causal = true});
  x += project(".self_attn.o_proj", h, width);

  h = nn::rms_norm(name + ".post_attention_layernorm", x, 1e-5F);
  const Value gate = nn::silu(project(".mlp.gate_proj", h, 3 * width));
  return x + project(".mlp.down_proj", gate * project(".mlp.up_proj", h, 3 * width), width);
}

void llama(Graph& g) {
  Value x = nn::embedding("embed_tokens", g.input("tokens", {context}, DType::i32),
                          {.entries = vocabulary, .width = width});
  for (const char* name : {"layers.0", "layers.1"}) x = block(name, x);
  x = nn::linear("lm_head", nn::rms_norm("norm", x, 1e-5F), vocabulary, {.bias = false});
  g.minimize(nn::cross_entropy(x, g.labels("next", {context})));
}

void make_sequence(const data::ExampleKey& key, data::Example example) {
  const Random random(0, Purpose::named("tokens"), 0, key.id);
  for (int at = 0; at < context; ++at) {
    example.field<int>(0)[at] = static_cast<int>(random.below(vocabulary, at % 4));
    example.field<int>(1)[at] = static_cast<int>(random.below(vocabulary, (at + 1) % 4));
  }
}

const optim::AdamW optimizer{.lr = 5e-3, .beta2 = 0.95, .weight_decay = 0.1};
const TrainerOptions options{.clip_norm = 1};

int main(int argc, char** argv) {
  return run(argc, argv, [](Strategy& strategy) {
    const data::Dataset sequences = data::from_function(
        10000, {{"tokens", DType::i32, {context}}, {"next", DType::i32, {context}}}, make_sequence);
    Trainer trainer(strategy, Model(llama), optimizer, options);
    const data::Split split = data::hold_out(sequences, 0.02);
    trainer.fit(split.train, {.steps = 300, .batch_size = 32, .validation = split.validation});
  });
}
