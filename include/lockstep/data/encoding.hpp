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

/// A label that is a number. In its original units, it is `offset` plus `scale` times the field's.
struct Target {
  std::string name;
  double offset = 0;
  double scale = 1;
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
  /// The least and the greatest stored value in a sample of the inputs, and 0.
  float least = 0;
  float most = 0;
  /// Above 1, each target is a flattened field with this many channels last. The model has them
  /// first.
  std::int64_t target_channels = 1;

  bool operator==(const Storage&) const = default;
};

/// What was learnt from the training data in turning it into numbers. Validation and prediction
/// read their files by it, and a run keeps it.
struct Encoding {
  /// The classes' names, by number. Empty where the labels are class numbers or values.
  std::vector<std::string> classes;
  /// Of one input, as the model gets it.
  Shape input;
  /// Of a table: its columns, their categories and their statistics.
  std::shared_ptr<const TableEncoding> table;
  /// Where the labels are a table's numbers, one for each.
  std::vector<Target> targets;
  /// The list of an image's transforms, without chance.
  std::string transforms;
  /// Tables have none, and nor have the runs of release 0.1.0.
  std::optional<Storage> storage;
};

LOCKSTEP_API std::string to_json(const Encoding& encoding);
/// Throws InputError unless `to_json` wrote the text.
LOCKSTEP_API Encoding encoding_from_json(std::string_view text);

}  // namespace lockstep::data
