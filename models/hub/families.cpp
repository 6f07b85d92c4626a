// The language models that a config.json of transformers can describe, and the config.json of the
// built-in ones.
#include <algorithm>
#include <array>

#include <fmt/ranges.h>

#include "core/fail.hpp"
#include "models/hub/config.hpp"

namespace lockstep::models {
namespace {

using hub::Config;
using Json = nlohmann::json;

constexpr Bounds any_depth{1, 256};
constexpr Bounds any_context{1, std::int64_t{1} << 30};

Activation read_activation(const Config& config, const char* key, std::string_view fallback) {
  constexpr auto known = std::to_array<std::pair<std::string_view, Activation>>(
      {{"gelu_new", Activation::gelu_tanh},
       {"gelu_fast", Activation::gelu_tanh},
       {"gelu_pytorch_tanh", Activation::gelu_tanh},
       {"gelu", Activation::gelu},
       {"relu", Activation::relu},
       {"silu", Activation::silu},
       {"swish", Activation::silu}});
  const std::string name = config.text(key, fallback);
  for (const auto& [theirs, ours] : known) {
    if (theirs == name) return ours;
  }
  config.refuse_unsupported(key);
}

template <class T>
std::set<std::string> trait(const T& value) {
  return {fmt::format("{}", value)};
}

Architecture::Impl read_gpt2(const Config& config) {
  config.require("scale_attn_weights", true);
  config.require("scale_attn_by_inverse_layer_idx", false);
  const auto size_of = [&](const char* key, const char* alias, Bounds bounds, std::int64_t usual) {
    return config.integer(alias, bounds, config.integer(key, bounds, usual));
  };
  const GptSize size{
      .vocabulary = config.integer("vocab_size", any_size, gpt2_size.vocabulary),
      .context = size_of("n_positions", "max_position_embeddings", any_size, gpt2_size.context),
      .width = size_of("n_embd", "hidden_size", any_size, gpt2_size.width),
      .heads = size_of("n_head", "num_attention_heads", any_size, gpt2_size.heads),
      .layers = size_of("n_layer", "num_hidden_layers", any_depth, gpt2_size.layers),
      .hidden = config.integer("n_inner", any_size, 0),
      .activation = read_activation(config, "activation_function", "gelu_new"),
      .epsilon = static_cast<float>(config.positive("layer_norm_epsilon", 1e-5)),
      .tied = config.flag("tie_word_embeddings", true),
      .init_stddev = static_cast<float>(config.positive("initializer_range", 0.02))};
  if (size.width % size.heads != 0) {
    reject("n_head = {} does not divide n_embd = {}", size.heads, size.width);
  }
  const std::array dropouts{config.probability("resid_pdrop", 0.1F),
                            config.probability("attn_pdrop", 0.1F),
                            config.probability("embd_pdrop", 0.1F)};
  const auto make = [size, dropouts](const Task& task) {
    GptSize fitted = size;
    fitted.vocabulary = task.classes.value_or(0);
    GptOptions options = gpt_options_of(task);
    options.dropout = task.dropout.value_or(dropouts[0]);
    options.attention_dropout = task.dropout.value_or(dropouts[1]);
    options.embedding_dropout = task.dropout.value_or(dropouts[2]);
    return gpt(fitted, options);
  };
  return {.signature = {true, Shape{size.context}, size.vocabulary},
          .make = make,
          .traits = {{"n_head", trait(size.heads)},
                     {"activation_function", {config.text("activation_function", "gelu_new")}},
                     {"layer_norm_epsilon", trait(size.epsilon)}}};
}

/// Qwen's configs name a window even where no layer has one.
void refuse_sliding_window(const Config& config, std::int64_t layers) {
  const auto is_full = [](const Json& type) { return type == "full_attention"; };
  const Json& types = config.at("layer_types");
  if (!std::all_of(types.begin(), types.end(), is_full)) config.refuse_unsupported("layer_types");
  if (types.is_null() && config.flag("use_sliding_window", false) &&
      config.integer("max_window_layers", {0, any_size.most}, 28) < layers) {
    config.refuse_unsupported("use_sliding_window");
  }
}

LlamaSize read_llama_size(const Config& config, const std::string& type) {
  const bool is_llama = type == "llama";
  const bool has_biases = type != "qwen2" && config.flag("attention_bias", false);
  LlamaSize size{
      .vocabulary = config.integer("vocab_size", any_size),
      .context = config.integer("max_position_embeddings", any_context, is_llama ? 2048 : 32768),
      .width = config.integer("hidden_size", any_size),
      .heads = config.integer("num_attention_heads", any_size),
      .layers = config.integer("num_hidden_layers", any_depth),
      .hidden = config.integer("intermediate_size", any_size),
      .activation = read_activation(config, "hidden_act", "silu"),
      .epsilon = static_cast<float>(config.positive("rms_norm_eps", 1e-6)),
      .tied = config.flag("tie_word_embeddings", false),
      .init_stddev = static_cast<float>(config.positive("initializer_range", 0.02)),
      .qkv_bias = has_biases || type == "qwen2",
      .output_bias = has_biases,
      .mlp_bias = is_llama && config.flag("mlp_bias", false),
      .qk_norm = type == "qwen3"};
  size.key_heads = config.integer("num_key_value_heads", any_size, size.heads);
  size.head_width =
      config.integer("head_dim", {2, 4096}, type == "qwen3" ? 128 : size.width / size.heads);
  if (size.heads % size.key_heads != 0) {
    reject("num_key_value_heads = {} does not divide num_attention_heads = {}", size.key_heads,
           size.heads);
  }
  if (size.head_width % 2 != 0 || size.head_width == 0) {
    reject("a head has a width of {}, and the rotary embedding needs an even one", size.head_width);
  }
  if (config.has("pad_token_id")) {
    // As an index in Python, a negative one counts from the end.
    const std::int64_t id = config.integer("pad_token_id", {-size.vocabulary, size.vocabulary - 1});
    size.padding_token = (id + size.vocabulary) % size.vocabulary;
  }
  if (!is_llama) refuse_sliding_window(config, size.layers);
  hub::read_rotary(config, size);
  return size;
}

Architecture::Impl read_llama(const Config& config, const std::string& type) {
  const LlamaSize size = read_llama_size(config, type);
  const auto make = [size, dropout = config.probability("attention_dropout", 0)](const Task& task) {
    LlamaSize fitted = size;
    fitted.vocabulary = task.classes.value_or(0);
    GptOptions options = gpt_options_of(task);
    options.attention_dropout = task.dropout.value_or(dropout);
    return llama(fitted, options);
  };
  return {.signature = {true, Shape{size.context}, size.vocabulary},
          .make = make,
          .traits = {{"num_attention_heads", trait(size.heads)},
                     {"hidden_act", {config.text("hidden_act", "silu")}},
                     {"rms_norm_eps", trait(size.epsilon)},
                     {"the rotary embedding's scale", trait(size.rotary_scale)},
                     {"the rotary embedding's lowest frequency",
                      trait(static_cast<float>(size.rotary_frequencies.back()))}}};
}

}  // namespace

Architecture::Impl read_hub_config(const std::string& text) {
  const Json object = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!object.is_object()) reject("this is not JSON, or it is cut off.\nDownload it again.");
  const Config config(object);
  const std::string type = config.text("model_type", "");
  if (type != "gpt2" && type != "llama" && type != "qwen2" && type != "qwen3") {
    reject(
        "{}, and a folder can hold only gpt2, llama, qwen2 and qwen3.\nExport any other model from "
        "PyTorch as a .pt2 file, or train it from Python with lockstep.fit.",
        type.empty() ? "it has no model_type"
                     : fmt::format("its model_type is {:?}", type.substr(0, 60)));
  }
  for (const char* key : {"quantization_config", "auto_map", "per_layer_config", "pruned_heads"}) {
    if (!config.at(key).empty()) config.refuse_unsupported(key);
  }
  config.require("add_cross_attention", false);
  config.require("is_causal", true);

  Architecture::Impl impl = type == "gpt2" ? read_gpt2(config) : read_llama(config, type);
  impl.traits["model_type"] = {type};
  impl.hub_config = text;
  return impl;
}

std::string hub_config_of(const GptSize& size) {
  return Json{{"architectures", {"GPT2LMHeadModel"}},
              {"model_type", "gpt2"},
              {"vocab_size", size.vocabulary},
              {"n_positions", size.context},
              {"n_embd", size.width},
              {"n_head", size.heads},
              {"n_layer", size.layers},
              {"attn_pdrop", 0.0},
              {"embd_pdrop", 0.0},
              {"resid_pdrop", 0.0}}
      .dump();
}

std::string hub_config_of(const LlamaSize& size) {
  return Json{{"architectures", {"LlamaForCausalLM"}},
              {"model_type", "llama"},
              {"vocab_size", size.vocabulary},
              {"max_position_embeddings", size.context},
              {"hidden_size", size.width},
              {"intermediate_size", size.hidden},
              {"num_attention_heads", size.heads},
              {"num_key_value_heads", size.key_heads},
              {"num_hidden_layers", size.layers},
              {"rms_norm_eps", 1e-5},
              {"rope_theta", 10000.0},
              {"tie_word_embeddings", size.tied}}
      .dump();
}

}  // namespace lockstep::models
