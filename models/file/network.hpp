// A file's layers once they are read, and the model that records them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "models/file/layer_types.hpp"

namespace lockstep::models {

struct Layer {
  std::string name;
  Location location;
  std::string_view type;
  /// The prefix of its parameters' names. That is its own name, unless it is tied to another layer.
  std::string parameters;
  /// Indices of earlier layers.
  std::vector<std::size_t> inputs;
  /// Those that its other keys name, such as a mask.
  std::vector<std::size_t> links;
  /// The links that are masks, lengths or positions.
  std::vector<std::size_t> masks;
  bool has_parameters = false;
  /// The model's input from which its first input descends.
  std::size_t origin = 0;
  /// Whether it has a dropout probability, which a task may replace.
  bool drops = false;
  Takes takes;
  Recorder record;
  /// Empty if the layer has no activation.
  std::string_view activation;
  Recorder activate;
};

/// Each block is expanded, and each name is looked up.
struct Network {
  /// Set for a language model.
  std::optional<std::int64_t> context;
  std::vector<StatedInput> inputs;
  /// The first ones stand for the inputs, and the last gives the output.
  std::vector<Layer> layers;
};

/// An error in a layer names the layer and its line.
Model make_model(const Network& network, const Task& task);

}  // namespace lockstep::models
