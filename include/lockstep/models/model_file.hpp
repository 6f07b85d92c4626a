#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/dtype.hpp>
#include <lockstep/core/shape.hpp>
#include <lockstep/graph/model.hpp>
#include <lockstep/models/models.hpp>
#include <lockstep/models/objective.hpp>

namespace lockstep::models {

/// An input of a model, as the data has it.
struct Input {
  std::string name;
  Shape shape;
  /// f32 or i32. A list of layers converts it to what it needs.
  DType dtype = DType::f32;
  /// For tokens, how many the model knows. With 0, that is not known.
  std::int64_t ids = 0;
};

class TorchModule;

/// What the data and the options tell a model. Its file or family decides what they leave open.
struct Task {
  /// The shape of one example. For a language model, it is [tokens].
  std::optional<Shape> input;
  /// For a language model, the vocabulary.
  std::optional<std::int64_t> classes;
  /// Replaces every dropout's probability.
  std::optional<float> dropout;
  Objective objective;
  /// An example's inputs, in the order of the data's fields. `input` is then the shape of the
  /// first. A list of layers needs them if there are several, or if its ids come as floats.
  std::vector<Input> inputs = {};
  /// Without labels to go by, as when predicting, a list of layers may end in any field.
  bool labels_unknown = false;
  /// As in GptOptions. Only an architecture that has a `hub_config` can follow these two.
  bool packed = false;
  std::int64_t cache = 0;
};

/// Records a network for the shape and the classes that the data has, as the function of a Model
/// does. It declares one input, and ends with `add_objective`, or with a loss of its own and the
/// output "logits".
using Forward = std::function<void(Graph&, const ClassifierOptions&)>;

/// The sizes that a Forward is given when no data decides them, as with synthetic data.
struct Standard {
  /// For a language model, [the most tokens that it takes].
  std::optional<Shape> input;
  std::optional<std::int64_t> classes;
  /// It takes i32 tokens, and predicts the next ones. Its classes are the vocabulary.
  bool language_model = false;
};

/// What a network is made of, in the keys and spelling of a model file: {"heads", {"12"}}.
using Traits = std::map<std::string, std::set<std::string>, std::less<>>;

/// A network that takes its sizes from the data. It is built in, described in TOML or C++,
/// published for transformers, or exported from PyTorch.
class LOCKSTEP_API Architecture {
 public:
  explicit Architecture(Forward forward, const Standard& standard = {});
  /// A language model takes tokens and predicts the next ones. Any other gets its labels as they
  /// are.
  explicit Architecture(const TorchModule& module, bool language_model = false);
  /// Reads a model file in TOML, a config.json of transformers, or the folder that holds one.
  /// Throws InputError, with the line or the key, for whatever is wrong in the file.
  static Architecture read(const std::filesystem::path& path);
  /// One of mlp, cnn, resnet20, resnet18, resnet50, gpt-nano, gpt2 and llama-nano.
  static std::optional<Architecture> built_in(std::string_view name);

  /// The built-in model that it is or resizes, whose recipe suits it. Empty if there is none.
  const std::string& family() const;
  /// Whether it takes tokens and predicts the next ones.
  bool is_language_model() const;
  /// The input's shape and the class count where the task has none, if the architecture has.
  std::optional<Shape> standard_input() const;
  std::optional<std::int64_t> standard_classes() const;
  /// Returns the properties to compare with a pretrained model's config. A ResNet or GPT gives its
  /// sizes. A list of layers gives what the weights' shapes do not show: heads, activations and
  /// layer norm's epsilon.
  const Traits& traits() const;
  /// The names of the inputs that a list of layers states, in order. Empty if it states none.
  const std::vector<std::string>& input_names() const;
  /// Whether an input holds ids or a mask, which must not be scaled. The index is that in
  /// input_names(), or 0.
  bool takes_ids(std::size_t input) const;
  /// The spatial axes of the convolution that reads the first input of a list of layers, or else 0.
  int grid_axes() const;
  /// Null unless it was exported from PyTorch.
  const TorchModule* torch_module() const;
  /// A config.json with which transformers builds the same network, given its vocabulary. It is
  /// empty unless the network is a GPT-2 or a Llama.
  const std::string& hub_config() const;
  /// The file's text, to keep with a run. Empty without a file.
  const std::string& text() const;

  /// An error in a layer comes when the model is recorded, and names its line and both shapes.
  Model model(const Task& task) const;

  class Impl;

 private:
  explicit Architecture(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}
  std::shared_ptr<const Impl> impl_;
};

}  // namespace lockstep::models
