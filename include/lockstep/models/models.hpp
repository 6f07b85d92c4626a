// The built-in networks. Their parameters and buffers are named and laid out as in PyTorch.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/shape.hpp>
#include <lockstep/graph/model.hpp>
#include <lockstep/models/objective.hpp>

namespace lockstep::models {

/// What a classifier takes from the data. The defaults are Fashion-MNIST's.
struct ClassifierOptions {
  Shape input{1, 28, 28};
  /// The number of classes, or of values to predict.
  std::int64_t classes = 10;
  /// The share of the last hidden layer that is dropped in training.
  float dropout = 0;
  Objective objective;
};

struct MlpSize {
  /// The units of each layer before the head.
  std::vector<std::int64_t> hidden{256, 128, 100};
};

/// Linear layers with ReLU, and a head.
LOCKSTEP_API Model mlp(const MlpSize& size, const ClassifierOptions& options);
LOCKSTEP_API Model mlp(const ClassifierOptions& options = {});

struct CnnSize {
  /// The output channels of each convolution.
  std::vector<std::int64_t> channels{32, 64};
  /// The units of the layer before the head.
  std::int64_t units = 1024;
};

/// 5×5 convolutions, each pooled, then a linear layer and a head.
LOCKSTEP_API Model cnn(const CnnSize& size, const ClassifierOptions& options);
LOCKSTEP_API Model cnn(const ClassifierOptions& options = {});

/// A member of the ResNet family, with torchvision's names.
struct ResNetSize {
  /// Blocks and channels of each stage. Every stage but the first halves the image.
  std::vector<std::int64_t> depths;
  std::vector<std::int64_t> widths;
  /// Blocks of three convolutions that end in four times the width, in place of two.
  bool bottleneck = false;
  /// Begins with a strided 7×7 convolution and pooling, in place of a 3×3 convolution.
  bool imagenet_stem = false;
};

LOCKSTEP_API ResNetSize resnet20_size();
LOCKSTEP_API ResNetSize resnet18_size();
LOCKSTEP_API ResNetSize resnet50_size();

LOCKSTEP_API Model resnet(const ResNetSize& size, const ClassifierOptions& options = {});

enum class Activation : std::uint8_t { gelu_tanh, gelu, relu, silu };

/// A member of the GPT-2 family, with the names of OpenAI's files. The defaults are gpt-nano.
struct GptSize {
  std::int64_t vocabulary = 256;
  /// The rows of the position table.
  std::int64_t context = 64;
  std::int64_t width = 128;
  std::int64_t heads = 4;
  std::int64_t layers = 4;
  /// The units of each feed-forward layer. With 0, four times the width.
  std::int64_t hidden = 0;
  Activation activation = Activation::gelu_tanh;
  float epsilon = 1e-5F;
  /// Whether the head shares the embedding's weight. If not, it is "lm_head".
  bool tied = true;
  float init_stddev = 0.02F;
};

/// The model of 124 million parameters.
inline constexpr GptSize gpt2_size{50257, 1024, 768, 12, 12};

struct GptOptions {
  /// The tokens of an example, at most the context. With 0, the context.
  std::int64_t tokens = 0;
  /// The dropout probability of the embeddings, and of each block's residual branches.
  float dropout = 0;
  float label_smoothing = 0;
  /// The dropout probability of the attention weights, and another one for the embeddings.
  float attention_dropout = 0;
  std::optional<float> embedding_dropout = {};
  /// Whether a row holds several examples. A second input, the i32 "positions" [tokens], then
  /// counts from 0 in each, and a token attends only to its own example.
  bool packed = false;
  /// Above 0, the model continues a text of at most this many tokens, with a key-value cache. Its
  /// inputs are the next tokens, their "positions", and the f32 "cache" [layers, this many, width],
  /// of which it reads the rows before the first position. The output "cache" has the new rows.
  std::int64_t cache = 0;
};

/// Takes the i32 "input" [tokens], and predicts the "label" [tokens] that follow each.
LOCKSTEP_API Model gpt(const GptSize& size = {}, const GptOptions& options = {});

/// A member of the Llama family, which includes Qwen 2 and 3, with the names of transformers. The
/// defaults are llama-nano.
struct LlamaSize {
  std::int64_t vocabulary = 256;
  std::int64_t context = 64;
  std::int64_t width = 128;
  /// The heads of the queries, those of the keys and values, and the width of each.
  std::int64_t heads = 4;
  std::int64_t key_heads = 2;
  std::int64_t head_width = 32;
  std::int64_t layers = 4;
  /// These five mean what those of GptSize do.
  std::int64_t hidden = 384;
  Activation activation = Activation::silu;
  float epsilon = 1e-5F;
  bool tied = true;
  float init_stddev = 0.02F;
  /// Which linear layers have a bias.
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  /// Whether each head of the queries and keys has an RMS norm.
  bool qk_norm = false;
  /// As in nn::RotaryOptions.
  std::vector<double> rotary_frequencies = {};
  double rotary_scale = 1;
  /// Looking this token up gives its row no gradient, as with PyTorch's padding_idx.
  std::optional<std::int64_t> padding_token = {};
};

/// It has the inputs and outputs of `gpt`.
LOCKSTEP_API Model llama(const LlamaSize& size = {}, const GptOptions& options = {});

}  // namespace lockstep::models
