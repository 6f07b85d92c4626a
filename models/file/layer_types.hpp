// What a `type` of layer in a model file is made of. A new one is a function and a row in
// layer_types.cpp, spatial_layers.cpp or sequence_layers.cpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <lockstep/graph/graph.hpp>
#include <lockstep/models/model_file.hpp>

#include "models/file/inputs.hpp"
#include "models/file/table.hpp"

namespace lockstep::models {

/// An earlier layer that a key such as `mask` names, as an index into LayerCall::links. It is empty
/// if the key is not given.
using Link = std::optional<std::size_t>;

/// What a layer's type gets when the layer is read from the file.
struct LayerSpec {
  Table& table;
  /// The layer adds the properties that its weights' shapes do not show, such as its heads.
  Traits& traits;
  /// Set for a language model.
  std::optional<std::int64_t> context;
  /// The model's input from which the layer's first input descends.
  const StatedInput& origin;
  /// Reads a key that may name an earlier layer.
  std::function<Link(std::string_view key)> link;
  bool tied_to_embedding = false;
};

/// What a layer gets when it is recorded in a graph.
struct LayerCall {
  /// The prefix of its parameters' names.
  std::string_view name;
  std::vector<Value> inputs;
  const Task& task;
  std::vector<Value> links = {};

  Value x() const { return inputs.front(); }
  Value linked(Link link) const { return link ? links[*link] : Value(); }
};

using Recorder = std::function<Value(const LayerCall&)>;

struct LayerType {
  std::string_view name;
  /// Asks the table for the type's keys.
  Recorder (*read)(const LayerSpec&);
  Bounds inputs{1, 1};
  /// Whether it may share the parameters of another layer.
  bool ties = false;
  Takes takes = {};
};

/// All types. Those of activations() come first.
std::span<const LayerType> layer_types();
/// The types that any layer can also name as its `activation`.
std::span<const LayerType> activations();
std::span<const LayerType> spatial_layer_types();
std::span<const LayerType> sequence_layer_types();

template <Value (*Function)(Value)>
Recorder unary(const LayerSpec& /*layer*/) {
  return [](const LayerCall& call) { return Function(call.x()); };
}

/// A number of outputs, or "classes".
class Outputs {
 public:
  Outputs(Table& table, std::string_view key);

  bool are_classes() const { return count_ == 0; }
  std::int64_t in(const Task& task) const;

 private:
  std::int64_t count_;
};

/// The key `init`: the standard deviation of a normal distribution, or "he".
class Init {
 public:
  explicit Init(Table& table);

  /// Returns an empty initializer, which means the layer's default, if the key is not given.
  Initializer with(std::int64_t fan_out) const;

 private:
  bool he_;
  std::optional<float> stddev_;
};

}  // namespace lockstep::models
