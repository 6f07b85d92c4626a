#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/shape.hpp>

namespace lockstep::data {

struct TableEncoding;

/// What was learnt from the training data in turning it into numbers. Validation and prediction
/// read their files by it, and a run keeps it.
struct Encoding {
  /// The classes' names, by number. Empty where the labels are class numbers or values.
  std::vector<std::string> classes;
  /// Of one input, as the model gets it.
  Shape input;
  /// Of a table: its columns, their categories and their statistics.
  std::shared_ptr<const TableEncoding> table;
};

std::string to_json(const Encoding& encoding);
/// Throws InputError unless `to_json` wrote the text.
Encoding encoding_from_json(std::string_view text);

}  // namespace lockstep::data
