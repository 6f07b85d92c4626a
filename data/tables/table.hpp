#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "data/tables/scan.hpp"

namespace lockstep::data::tables {

/// All that is known of a data set's files once they have been scanned.
struct Table {
  std::string name;
  std::vector<TableFile> files;
  TableEncoding encoding;
  Tally tally;
};

/// Finds each file's layout and columns, indexes the rows, and learns from them what the encoding
/// does not inherit. All ranks call it together, and all throw the same InputError.
Table study(const FileSet& files, std::vector<Bytes> bytes, const OpenOptions& options,
            std::int64_t chunk_bytes);

/// A column's classes or new categories, one for all spellings of a word unless it is declared.
Names values_of(const Table& table, std::size_t column);

/// Gives the columns their categories and statistics, and the input its shape.
void learn(Table& table, const OpenOptions& options);

struct TableClasses {
  /// For the label's Field.
  std::int64_t count = 0;
  /// For the Encoding.
  std::vector<std::string> names;
  /// Of every label that the good rows have, as it is spelt there.
  std::map<std::string, std::int32_t, std::less<>> numbers;
};

/// Of a table whose label is a class. Throws InputError for one that training did not have.
TableClasses find_classes(const Table& table, const OpenOptions& options);

/// Lines for the user on how the table was read.
std::vector<std::string> describe(const Table& table, const OpenOptions& options);

}  // namespace lockstep::data::tables
