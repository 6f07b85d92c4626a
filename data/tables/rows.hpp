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
};

/// Holds one file's rows against the columns. It borrows both.
class RowRules {
 public:
  RowRules(const TableFile& file, const TableEncoding& encoding, bool unit_targets)
      : file_(file), encoding_(encoding), unit_targets_(unit_targets) {}

  /// Whether a row is no example: it is empty, or repeats the header where files were joined.
  bool is_filler(const Row& row) const;
  /// Whether a row's cells line up with the columns.
  bool fits(const Row& row) const;
  Cell classify(std::size_t column, std::string_view text) const;
  bool accepts(std::size_t column, const Cell& cell) const;
  /// What is wrong with a bad row, and the remedy. It follows the file's name and the line.
  std::string complaint(const Row& row) const;

 private:
  std::string complaint(std::size_t column, std::string_view text) const;

  const TableFile& file_;
  const TableEncoding& encoding_;
  bool unit_targets_;
};

}  // namespace lockstep::data::tables
