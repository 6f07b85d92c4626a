#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/shape.hpp>

namespace lockstep::data {

/// How a table's numbers are scaled.
enum class Scaling : std::uint8_t {
  /// Each column gets mean 0 and standard deviation 1. So do labels with Targets::values.
  standard,
  none,
  /// Inputs are divided by 255, as the pixels of other formats are.
  pixels,
};

/// How to read CSV and TSV files. A column is given by its name, or by its index from 0; -1 is the
/// last. With `OpenOptions::like`, the first six members are not read.
struct TableOptions {
  /// The labels. By default `OpenOptions::label_key`, or the one column with a name such as
  /// "label".
  std::vector<std::string> label_columns;
  std::vector<std::string> drop_columns;
  /// Columns that hold categories, though they look like numbers or have very many values.
  std::vector<std::string> category_columns;
  /// Columns that hold measurements, though they look like row ids.
  std::vector<std::string> number_columns;
  Scaling scaling = Scaling::standard;
  /// Arranges a row's numbers, as an image for example. By default they are a vector.
  Shape input_shape;

  /// Words for a missing value, besides an empty cell, NA, NaN, NULL and #N/A.
  std::vector<std::string> missing;
  /// More bad rows than this are refused at once. Otherwise each is a BadExample when it is read.
  std::int64_t most_bad_rows = 0;
  /// Columns whose text `Annotated` gives for each row.
  std::vector<std::string> keep_columns;
  /// The letter between cells. Unless they are set, this and the next two are inferred from each
  /// file's first rows, and an ambiguous file is refused.
  char separator = 0;
  /// The decimal mark, '.' or ','.
  char decimal = 0;
  /// The line of the columns' names, from 1, or 0 if there is none.
  std::optional<std::int64_t> header;
};

}  // namespace lockstep::data
