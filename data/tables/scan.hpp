// One pass over all rows, which the ranks share: it indexes them and sums up each column.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "data/tables/rows.hpp"
#include "data/tables/tally.hpp"

namespace lockstep::data::tables {

/// The most categories of a column that is not said to have them, and of one that is.
constexpr std::size_t most_found_categories = 1000;
constexpr std::size_t most_declared_categories = 100'000;
/// Of those that training did not have, so many are kept for messages.
constexpr std::size_t most_new_categories = 20;

/// Where a file's examples are.
struct FileIndex {
  std::vector<std::int64_t> offsets;
  /// In order. It is complete unless there are more than may be skipped.
  std::vector<Position> bad_rows;
  /// The rows that start with a word such as "Total", and the last row's line if it does.
  std::int64_t sums = 0;
  std::int64_t closing_sum = 0;
};

struct Tally {
  std::vector<FileIndex> files;
  std::vector<ColumnTally> columns;
  std::int64_t rows = 0;
  std::int64_t longest_row = 0;
  std::int64_t bad_rows = 0;
  /// Of the first row that is bad as a whole, and not by one column's cell. Empty without any.
  std::string flaw;
  Place flaw_place;
  /// Of every row's bytes.
  std::uint64_t hash = 0;
};

enum class Reach : std::uint8_t { first_rows, all_rows };

/// All ranks call it together, and get the same bits whatever their count. `chunk_bytes` is what a
/// rank reads at a time; with 0 it follows from the count of columns.
Tally scan(std::span<const TableFile> files, const TableEncoding& encoding,
           const OpenOptions& options, Reach reach, std::int64_t chunk_bytes = 0);

}  // namespace lockstep::data::tables
