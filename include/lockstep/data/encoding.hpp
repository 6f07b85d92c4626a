#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/dtype.hpp>
#include <lockstep/core/shape.hpp>

namespace lockstep::data {

struct TableEncoding;

/// A target of regression. In its original units, it is `offset` plus `scale` times the value that
/// the model is trained on.
struct Target {
  std::string name;
  double offset = 0;
  double scale = 1;

  bool operator==(const Target&) const = default;
};

/// Where a stored image or field has its channels. A model gets them first.
enum class ChannelLayout : std::uint8_t { channels_first, channels_last };

/// How the training set's arrays or records were stored.
struct Storage {
  DType input_type = DType::f32;
  /// Whether the inputs are pixels from 0 to 255, and so are divided by 255.
  bool pixels = false;
  ChannelLayout layout = ChannelLayout::channels_first;
  /// The stored label of class 0.
  std::int64_t first_label = 0;
  /// The range of the stored values in a sample of the inputs, widened to include 0.
  float least = 0;
  float most = 0;
  /// If above 1, each target is stored as a field, flattened or not, with this many channels last.
  /// The model has them first.
  std::int64_t target_channels = 1;

  bool operator==(const Storage&) const = default;
};

/// Labels that have a shape of their own, such as a class or some numbers for each pixel.
struct LabelField {
  /// One example's labels as the model gets them, with any channels first.
  Shape shape;
  /// The same as they were stored, which is how predicted values are written.
  Shape stored;
  /// It is 1 for classes, and for values without an axis of channels.
  std::int64_t channels = 1;
};

/// How the training data was turned into numbers. A run keeps it, and validation and prediction
/// read their files by it.
struct Encoding {
  /// The classes' names, by number. Empty where the labels are class numbers or values.
  std::vector<std::string> classes;
  /// The shape of one input, as the model gets it.
  Shape input;
  /// For a table, its columns with their categories and statistics.
  std::shared_ptr<const TableEncoding> table;
  /// For a table's numeric labels and for standardized arrays: one for each label, or for each
  /// channel of a field, or one for all.
  std::vector<Target> targets;
  /// The list of image transforms, with each random one replaced by its deterministic form.
  std::string transforms;
  /// Empty for tables, and for the runs of release 0.1.0.
  std::optional<Storage> storage;
  std::optional<LabelField> field = {};
  /// For standardized arrays, one for each entry along the input's first axis.
  std::vector<Target> input_scales = {};
  /// With several inputs: the name of the first, and the encodings of the others, each as if it
  /// were alone and had no labels.
  std::string input_name = {};
  std::vector<Encoding> more_inputs = {};
};

LOCKSTEP_API std::string to_json(const Encoding& encoding);
/// Throws InputError unless `to_json` wrote the text.
LOCKSTEP_API Encoding encoding_from_json(std::string_view text);

}  // namespace lockstep::data
