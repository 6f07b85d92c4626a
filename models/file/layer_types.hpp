// What the `type` of a layer can be. A new type is a reader and a row in layer_types.cpp.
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

/// What the top of a file says of its input.
struct Tokens {
  /// Of a language model.
  std::optional<std::int64_t> context;
  /// Of another model that takes tokens. A language model's is its task's classes.
  std::optional<std::int64_t> vocabulary;

  bool are_input() const { return context || vocabulary; }
};

/// What a layer is told as it is read.
struct Reading {
  Table& table;
  /// Gets what the layer has that no shape of a weight shows.
  Traits& traits;
  const Tokens& tokens;
  bool tied_to_embedding = false;
};

/// What a layer is told as it is recorded.
struct Call {
  /// Of its variables.
  std::string_view name;
  std::vector<Value> inputs;
  const Task& task;

  Value x() const { return inputs.front(); }
};

using Recorder = std::function<Value(const Call&)>;

struct LayerType {
  std::string_view name;
  /// Asks the table for the type's keys.
  Recorder (*read)(const Reading&);
  Bounds inputs{1, 1};
  /// Whether it may use the variables of another layer.
  bool ties = false;
};

std::span<const LayerType> layer_types();
/// The first of the types, which any layer can also name as its `activation`.
std::span<const LayerType> activations();

}  // namespace lockstep::models
