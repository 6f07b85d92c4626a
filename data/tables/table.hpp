// How a table is opened. `infer_schema` (schema.cpp) leads: it sniffs each file's layout, scans the
// rows (scan.cpp), looks for problems (problems.cpp, positional.cpp) and fits the encoding.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/packing.hpp"
#include "data/files/file_set.hpp"
#include "data/tables/columns.hpp"

namespace lockstep::data::tables {

/// The most categories of a column: if they are inferred, and if the user declares them.
constexpr std::size_t most_found_categories = 1000;
constexpr std::size_t most_declared_categories = 100'000;
/// The most categories that are kept for messages, of those that training did not have.
constexpr std::size_t most_new_categories = 20;

struct Location {
  std::size_t file = 0;
  std::int64_t line = 0;

  auto operator<=>(const Location&) const = default;
};

struct Occurrences {
  Location first;
  std::int64_t count = 0;
  /// How many of `count` are in rows that are held out for validation.
  std::int64_t held_out = 0;

  std::int64_t in_training() const { return count - held_out; }
};

using ValueCounts = std::map<std::string, Occurrences, std::less<>>;

/// Counts a value, unless it is new and there are `most` values already.
void count_value(ValueCounts& names, std::string_view name, const Occurrences& more,
                 std::size_t most);

/// Counts the variants of each word together, under the one that is commonest in training.
ValueCounts merge_variants(const ValueCounts& names);
std::vector<std::string> keys_of(const ValueCounts& names);

struct Moments {
  std::int64_t count = 0;
  double mean = 0;
  /// The sum of the squared differences from the mean.
  double squares = 0;
  double least = std::numeric_limits<double>::infinity();
  double most = -std::numeric_limits<double>::infinity();

  void add(double value) { add({1, value, 0, value, value}); }
  void add(const Moments& more);
};

/// The smallest values of a column of whole numbers, which show whether it is a row id. They are
/// the same in any order of the rows, so sorting or shuffling hides nothing.
struct SmallestValues {
  /// Sorted, and no more than it takes to see many repeats. Empty if any value has a fraction.
  std::vector<double> sorted;
  /// How many of them equal the one before.
  std::int64_t repeats = 0;
  bool has_fraction = false;

  void add(double value);
  /// How many of the smallest are followed by a value that is greater by `step`.
  std::int64_t count_steps(double step) const;
};

/// What a scan gathers of one column. It is bounded in size, and those of two chunks can be merged.
struct ColumnStats {
  /// The most texts in `bad_values`.
  static constexpr std::size_t most_bad_values = 5;

  /// The counts of cells of each kind, bad rows included.
  std::int64_t numbers = 0;
  std::int64_t numerals = 0;
  std::int64_t words = 0;
  /// The first few texts that made their rows bad.
  ValueCounts bad_values;

  /// The count of missing cells. This and the members below cover the good rows alone.
  std::int64_t missing = 0;
  /// The count of cells whose category or class the encoding does not have yet.
  std::int64_t unseen = 0;
  /// The moments of the rows that are not held out.
  Moments moments;
  SmallestValues smallest;
  /// The values of the `unseen` cells. Past their limit, some are left out.
  ValueCounts names;

  /// Merges the statistics of a chunk that begins at `start`, from which its lines count.
  void add(const ColumnStats& more, Location start, std::size_t most_values);
  void pack(Packer& to) const;
  static ColumnStats unpack(Unpacker& from);
};

/// One file, ready to have its rows read.
struct TableFile {
  DataFile file;
  Bytes bytes;
  Layout layout;
  CellIndices cells;
  /// The offsets of the rows that are held out for validation, in order.
  std::vector<std::int64_t> held_out;
};

/// Where a file's examples are.
struct FileIndex {
  std::vector<std::int64_t> offsets;
  /// The bad rows in order. The list is complete unless there are more than may be skipped.
  std::vector<RowStart> bad_rows;
  /// How many rows start with a word such as "Total", and the last row's line if it is one of them.
  std::int64_t sums = 0;
  std::int64_t closing_sum = 0;
};

/// The result of a scan.
struct TableStats {
  std::vector<FileIndex> files;
  std::vector<ColumnStats> columns;
  std::int64_t rows = 0;
  std::int64_t longest_row = 0;
  std::int64_t bad_rows = 0;
  /// What is wrong with the first row that is bad as a whole, and not by one cell. It may be empty.
  std::string flaw;
  Location flaw_location;
  /// The hash of every row's bytes.
  std::uint64_t hash = 0;
};

/// All that is known of a data set's files once they have been scanned.
struct Table {
  std::string name;
  /// How much a rank scans at a time. With 0 it follows from the count of columns.
  std::int64_t chunk_bytes = 0;
  std::vector<TableFile> files;
  TableEncoding encoding;
  TableStats stats;

  /// Such as "a.csv, line 3".
  std::string describe(const Location& place) const {
    return files[place.file].file.name + ", line " + std::to_string(place.line);
  }
};

/// Says which of a file's rows are good. Scanning and reading both ask it, so that they agree.
class RowValidator {
 public:
  RowValidator(const TableFile& file, const TableEncoding& encoding, bool unit_targets)
      : file_(file), encoding_(encoding), unit_targets_(unit_targets) {}

  /// Whether the row at this offset is no example: it is empty, or it repeats the header.
  bool is_filler(const Row& row, std::int64_t offset) const;
  /// Whether a row starts with a word such as "Total", as the one below a spreadsheet's data does.
  bool starts_with_total(const Row& row) const;
  /// Whether a row's cells line up with the columns.
  bool fits(const Row& row) const;
  Cell classify(std::size_t column, std::string_view text) const;
  bool accepts(std::size_t column, const Cell& cell) const;
  /// What is wrong with a bad row or cell, and the remedy. It follows the file's name and the line.
  std::string describe_error(const Row& row) const;
  std::string describe_error(std::size_t column, std::string_view text) const;

 private:
  std::string describe_bad_label(std::size_t column, std::string_view text) const;
  std::string describe_bad_number(std::size_t column, std::string_view text) const;

  const TableFile& file_;
  const TableEncoding& encoding_;
  bool unit_targets_;
};

/// Given the files, finds their layouts and columns, indexes the rows, and fits the columns that
/// are not frozen. All ranks call it together, and all throw the same InputError.
void infer_schema(Table& table, Format format, const OpenOptions& options);

enum class ScanRange : std::uint8_t { first_rows, all_rows };

/// Indexes the rows and gathers each column's statistics. All ranks call it together, and get the
/// same bits whatever their count.
TableStats scan(const Table& table, const OpenOptions& options,
                ScanRange range = ScanRange::all_rows);

/// A column's classes or new categories. Variants of a word are one, unless the column is declared.
ValueCounts values_of(const Table& table, std::size_t column);

/// Throws one InputError for too many bad rows and for all columns that are unlikely to mean what
/// they would be read as, so that one more run is enough.
void check_contents(Table& table, const OpenOptions& options);

/// Where columns are matched by position, throws InputError if one is plainly not the column that
/// training had there. The user overrules it by stating the header.
void check_column_order(const Table& table, const OpenOptions& options);

/// Whether a column of this name and these values is a row id.
bool looks_like_row_id(const std::string& name, const SmallestValues& smallest);

struct TableClasses {
  /// The class count of the label's Field, and the names for the Encoding.
  std::int64_t count = 0;
  std::vector<std::string> names;
  /// The class of every label that the good rows have, as it is spelt there.
  std::map<std::string, std::int32_t, std::less<>> numbers;
};

/// Numbers a table's classes. Throws InputError for one that training did not have.
TableClasses find_classes(const Table& table, const OpenOptions& options);

/// Lines for the user on how the table was read.
std::vector<std::string> describe_table(const Table& table, const OpenOptions& options);
/// Says why a file's columns are matched by position, and which are taken for the labels.
std::string describe_positions(const Layout& layout, const TableEncoding& encoding);

}  // namespace lockstep::data::tables
