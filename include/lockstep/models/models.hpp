// The built-in networks. Their parameters and buffers are named and laid out as in PyTorch.
#pragma once

#include <cstdint>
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

/// A member of the GPT-2 family, with the names of OpenAI's files. The defaults are gpt-nano.
struct GptSize {
  std::int64_t vocabulary = 256;
  /// The rows of the position table.
  std::int64_t context = 64;
  std::int64_t width = 128;
  std::int64_t heads = 4;
  std::int64_t layers = 4;
};

/// The model of 124 million parameters.
inline constexpr GptSize gpt2_size{50257, 1024, 768, 12, 12};

struct GptOptions {
  /// The tokens of an example, at most the context. With 0, the context.
  std::int64_t tokens = 0;
  /// The dropout probability of the embeddings, and of each block's residual branches.
  float dropout = 0;
  float label_smoothing = 0;
};

/// Takes the i32 "input" [tokens], and predicts the "label" [tokens] that follow each.
LOCKSTEP_API Model gpt(const GptSize& size = {}, const GptOptions& options = {});

}  // namespace lockstep::models
