// What the first rows of a file tell about all of it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <lockstep/data/tables.hpp>

#include "data/tables/cells.hpp"
#include "data/tables/csv.hpp"

namespace lockstep::data::tables {

/// A place in a file where a row starts.
struct Position {
  std::int64_t offset = 0;
  std::int64_t line = 1;
};

struct Layout {
  char separator = ',';
  Notation notation;
  /// 0 without a header.
  std::int64_t header_line = 0;
  /// Whether text above the table was passed over.
  bool has_title = false;
  /// Of the first row of data.
  Position start;
  /// Whether a row of empty cells is an example.
  bool keeps_empty_rows = false;
  /// In a table of one column, a blank line before this offset is such a row too.
  std::int64_t blank_rows_end = 0;
  /// By column. Without a header, the indices. Empty if the file has no rows at all.
  std::vector<std::string> names;
};

/// What is known before a file is read.
struct Expectation {
  char usual_separator = ',';
  /// A row with these is the header.
  std::vector<std::string> names;
  /// What to take where the rows themselves give no sign.
  bool has_header = true;
  /// Whether one column cannot be the whole table.
  bool has_several_columns = false;
  /// Whether each row is a question, whose answer must keep its place even if it is empty.
  bool keeps_empty_rows = false;
  /// The decimal mark that the user gave for training. It holds unless the file shows the other.
  char decimal = 0;
};

/// Throws InputError, with the option that settles it, where the file leaves a doubt.
Layout find_layout(const std::string& name, const Bytes& bytes, const TableOptions& options,
                   const Expectation& expected);

}  // namespace lockstep::data::tables
