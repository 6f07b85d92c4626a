// The inside of `Architecture`, which a built-in family, a list of layers or a C++ function fills
// in. A new `type` of layer is a function and a row in layer_types.cpp.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/graph/value.hpp>
#include <lockstep/models/model_file.hpp>

#include "models/file/table.hpp"

namespace lockstep::models {

/// The input shape and class count of an architecture. The data overrides a built-in default, but
/// must agree with a size that a model file states.
struct Signature {
  /// For a language model, the input is [context] and the classes are the vocabulary.
  bool language_model = false;
  std::optional<Shape> input;
  std::optional<std::int64_t> classes;
  /// The lines where a model file states the two, if it does.
  std::optional<Location> input_location;
  std::optional<Location> classes_location;

  /// Takes the sizes that the top of a file states.
  void read(Table& top);
  /// Checks the task's sizes, and fills in those that it lacks and the signature has.
  Task complete(const Task& task) const;
};

class Architecture::Impl {
 public:
  std::string family;
  Signature signature;
  /// Makes the model, for a task that the signature has completed.
  std::function<Model(const Task&)> make;
  Traits traits;
  std::string text;
};

inline ClassifierOptions options_of(const Task& task) {
  return {task.input.value_or(Shape{}), task.classes.value_or(0), task.dropout.value_or(0),
          task.objective};
}

/// Returns the built-in model of that name, if there is one.
std::optional<Architecture::Impl> find_family(std::string_view name);
/// Reads a file that names a built-in family and resizes it.
Architecture::Impl read_family(Table& top);
/// Reads a file of [[layer]] tables.
Architecture::Impl read_layer_list(Table& top);

/// What the top of a model file says about tokens as its input.
struct Tokens {
  /// Set for a language model.
  std::optional<std::int64_t> context;
  /// Set for another model that takes tokens. A language model's vocabulary is its task's classes.
  std::optional<std::int64_t> vocabulary;

  bool are_input() const { return context || vocabulary; }
};

/// What a layer's type gets when the layer is read from the file.
struct LayerSpec {
  Table& table;
  /// The layer adds the properties that its weights' shapes do not show, such as its heads.
  Traits& traits;
  const Tokens& tokens;
  bool tied_to_embedding = false;
};

/// What a layer gets when it is recorded in a graph.
struct LayerCall {
  /// The prefix of its parameters' names.
  std::string_view name;
  std::vector<Value> inputs;
  const Task& task;

  Value x() const { return inputs.front(); }
};

using Recorder = std::function<Value(const LayerCall&)>;

struct LayerType {
  std::string_view name;
  /// Asks the table for the type's keys.
  Recorder (*read)(const LayerSpec&);
  Bounds inputs{1, 1};
  /// Whether it may share the parameters of another layer.
  bool ties = false;
};

std::span<const LayerType> layer_types();
/// The types that any layer can also name as its `activation`. They come first in layer_types().
std::span<const LayerType> activations();

}  // namespace lockstep::models
