#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/shape.hpp>

namespace lockstep::data {

struct TableEncoding;

/// A label that is a number. In its original units, it is `offset` plus `scale` times the field's.
struct Target {
  std::string name;
  double offset = 0;
  double scale = 1;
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
};

LOCKSTEP_API std::string to_json(const Encoding& encoding);
/// Throws InputError unless `to_json` wrote the text.
LOCKSTEP_API Encoding encoding_from_json(std::string_view text);

}  // namespace lockstep::data
