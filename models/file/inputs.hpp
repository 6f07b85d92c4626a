// The inputs of a list of layers: what the file says about them, and how they meet the data's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/graph/graph.hpp>
#include <lockstep/models/model_file.hpp>

#include "models/file/table.hpp"

namespace lockstep::models {

/// The axes that a type of layer takes. Data may have an axis of size 1 more or less, so the first
/// layer that has a rank decides the shape of an input that the file leaves open.
struct Takes {
  /// 0 if it takes any.
  int rank = 0;
  /// Whether the first axis is the channels, of which an input without that axis has one.
  bool channels = false;
  /// Whether its result has the same axes, so that the next layer decides.
  bool passes_on = false;
};

inline constexpr Takes same_axes{.passes_on = true};

struct StatedInput {
  std::string name = "input";
  Location location;
  std::optional<Shape> shape;
  /// Whether it holds ids, such as tokens.
  bool ids = false;
  /// A language model has none here, since its vocabulary is its task's classes.
  std::optional<std::int64_t> vocabulary;
  Takes reader;
};

/// Whether the key `input` at the top of a file names inputs, and is not a shape.
bool names_inputs(Table& top);
std::vector<StatedInput> read_inputs(Table& top);
Shape read_shape(Table& table, std::string_view key);

/// Throws unless the data's shape is the stated one, but for axes of size 1.
void check_shape(const Shape& stated, const Shape& found, const Location& location);

/// One of the data's fields, and the index of the stated input that it feeds.
struct Feed {
  Input field;
  std::size_t index = 0;
};

/// Matches the task's inputs with the file's, by name or else by position.
std::vector<Feed> match_inputs(const std::vector<StatedInput>& stated, const Task& task);

/// Declares the fields in the data's order, and returns their values in the file's.
std::vector<Value> declare_inputs(Graph& graph, const std::vector<StatedInput>& stated,
                                  const std::vector<Feed>& feeds);

/// `x` as integers below `count`. If it is an input, every batch is checked.
Value as_ids(Value x, std::int64_t count);

}  // namespace lockstep::models
