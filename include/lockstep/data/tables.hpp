#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/shape.hpp>

namespace lockstep::data {

/// What is done to a table's numbers.
enum class Scaling : std::uint8_t {
  /// Each column gets a mean of 0 and a deviation of 1, labels with Targets::values too.
  standard,
  none,
  /// Inputs are divided by 255, as the pixels of other formats are.
  pixels,
};

/// How to read CSV and TSV files. A column is given by its name, or by its index from 0; -1 is the
/// last. With `OpenOptions::like`, the first six members are not read.
struct TableOptions {
  /// Without any, `OpenOptions::label_key`, or the one column with a usual name such as "label".
  std::vector<std::string> label_columns;
  std::vector<std::string> drop_columns;
  /// Columns that hold categories, though they look like numbers or have very many values.
  std::vector<std::string> category_columns;
  /// Columns that hold measurements, though they look like the rows' numbers.
  std::vector<std::string> number_columns;
  Scaling scaling = Scaling::standard;
  /// Arranges a row's numbers, as an image for example. By default they are a vector.
  Shape input_shape;

  /// Words that mean "no value", besides an empty cell, NA, NaN, NULL and #N/A.
  std::vector<std::string> missing;
  /// More bad rows than this are refused at once. Otherwise each is a BadExample when it is read.
  std::int64_t most_bad_rows = 0;
  /// Columns whose text `Annotated` gives for each row.
  std::vector<std::string> keep_columns;
  /// Between cells. With 0, each file's start must leave no doubt, and so for the next two.
  char separator = 0;
  /// '.' or ','.
  char decimal = 0;
  /// The line of the columns' names, from 1, or 0 if there is none.
  std::optional<std::int64_t> header;
};

}  // namespace lockstep::data
