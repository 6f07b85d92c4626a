// One pass over all rows, which the ranks share: it indexes them and sums up each column.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "data/tables/rows.hpp"

namespace lockstep::data::tables {

/// The most categories of a column that is not said to have them, and of one that is.
constexpr std::size_t most_found_categories = 1000;
constexpr std::size_t most_declared_categories = 100'000;

struct Place {
  std::size_t file = 0;
  std::int64_t line = 0;

  auto operator<=>(const Place&) const = default;
};

struct Occurrences {
  Place first;
  std::int64_t count = 0;
};

struct Moments {
  std::int64_t count = 0;
  double mean = 0;
  /// Of the differences from the mean.
  double squares = 0;
};

struct ColumnTally {
  /// The cells of each kind, bad rows included.
  std::int64_t numbers = 0;
  std::int64_t numerals = 0;
  std::int64_t words = 0;
  /// The rest is of the good rows.
  std::int64_t missing = 0;
  /// Cells with a category that training did not have.
  std::int64_t unseen = 0;
  Moments moments;
  /// Classes and new categories. Past their limit, some are left out.
  std::map<std::string, Occurrences, std::less<>> names;
};

/// Where a file's examples are.
struct FileIndex {
  std::vector<std::int64_t> offsets;
  /// A few places, in order, from which to count lines for a message.
  std::vector<Position> marks;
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
  /// The first bad row.
  Place bad_place;
  std::string complaint;
  /// Of every row's bytes.
  std::uint64_t hash = 0;
};

enum class Reach : std::uint8_t { first_rows, all_rows };

/// All ranks call it together, and get the same bits whatever their count. `chunk_bytes` is what a
/// rank reads at a time; with 0 it follows from the count of columns.
Tally scan(std::span<const TableFile> files, const TableEncoding& encoding,
           const OpenOptions& options, Reach reach, std::int64_t chunk_bytes = 0);

}  // namespace lockstep::data::tables
