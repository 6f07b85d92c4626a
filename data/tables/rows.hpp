// Which rows are good. Indexing and reading go by the same rules.
#pragma once

#include <optional>
#include <string>

#include "data/files/file_set.hpp"
#include "data/tables/columns.hpp"

namespace lockstep::data::tables {

/// One file, ready to have its rows read.
struct TableFile {
  DataFile file;
  Bytes bytes;
  Layout layout;
  Cells cells;
  /// The offsets of the rows that are held out for validation, in order.
  std::vector<std::int64_t> held_out;
};

/// Holds one file's rows against the columns. It borrows both.
class RowRules {
 public:
  RowRules(const TableFile& file, const TableEncoding& encoding, bool unit_targets)
      : file_(file), encoding_(encoding), unit_targets_(unit_targets) {}

  /// Whether the row at this offset is no example: it is empty, or repeats the header where files
  /// were joined.
  bool is_filler(const Row& row, std::int64_t offset) const;
  /// Whether a row starts with a word such as "Total", as the one below a spreadsheet's data does.
  bool names_a_sum(const Row& row) const;
  /// Whether a row's cells line up with the columns.
  bool fits(const Row& row) const;
  Cell classify(std::size_t column, std::string_view text) const;
  bool accepts(std::size_t column, const Cell& cell) const;
  /// What is wrong with a bad row, and the remedy. It follows the file's name and the line.
  /// Empty for a good row.
  std::string complaint(const Row& row) const;
  /// The same of a cell that is not accepted.
  std::string complaint(std::size_t column, std::string_view text) const;

 private:
  std::string label_complaint(std::size_t column, std::string_view text) const;
  std::string number_complaint(std::size_t column, std::string_view text) const;

  const TableFile& file_;
  const TableEncoding& encoding_;
  bool unit_targets_;
};

}  // namespace lockstep::data::tables
