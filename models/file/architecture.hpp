// The inside of `Architecture`, which a built-in family, a list of layers or a C++ function fills
// in.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

  /// These take the sizes that the top of a file states.
  void read_input(Table& top);
  void read_classes(Table& top);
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
  std::vector<std::string> input_names = {};
  /// For each input of a list of layers, whether it holds ids.
  std::vector<bool> takes_ids = {};
  int grid_axes = 0;
  std::shared_ptr<const TorchModule> module = {};
  std::string hub_config = {};
};

inline ClassifierOptions options_of(const Task& task) {
  return {task.input.value_or(Shape{}), task.classes.value_or(0), task.dropout.value_or(0),
          task.objective};
}

inline GptOptions gpt_options_of(const Task& task) {
  return {.tokens = task.input.value_or(Shape{}).elements(),
          .label_smoothing = task.objective.label_smoothing,
          .packed = task.packed,
          .cache = task.cache};
}

/// Reads a config.json of transformers. The caller adds the file's name to any InputError.
Architecture::Impl read_hub_config(const std::string& text);
/// These write the sizes that a model file can change.
std::string hub_config_of(const GptSize& size);
std::string hub_config_of(const LlamaSize& size);

/// Returns the built-in model of that name, if there is one.
std::optional<Architecture::Impl> find_family(std::string_view name);
/// Reads a file that names a built-in family and resizes it.
Architecture::Impl read_family(Table& top);
/// Reads a file of [[layer]] tables.
Architecture::Impl read_layer_list(Table& top);

}  // namespace lockstep::models
