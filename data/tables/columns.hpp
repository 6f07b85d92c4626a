// A table's schema: its inputs and labels, how each becomes numbers, and where each file has them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/data/datasets.hpp>

#include "data/tables/cells.hpp"
#include "data/tables/csv.hpp"

namespace lockstep::data {
namespace tables {

enum class Use : std::uint8_t { none, input, label };

enum class Content : std::uint8_t {
  /// Numbers. In a column of classes they must be whole.
  numbers,
  /// Categories, as inferred from the cells.
  names,
  /// Categories, as the user declared. Then NA and its like are categories too.
  declared_names,
};

struct Column {
  /// The name in the first training file.
  std::string name;
  Use use = Use::input;
  Content content = Content::numbers;
  /// An input's categories, sorted by their bytes. They are one-hot encoded in this order.
  std::vector<std::string> categories;
  /// The value that is imputed for a missing number.
  double mean = 0;
  /// A number becomes (number - offset) / scale.
  double offset = 0;
  double scale = 1;

  /// Whether the user declared it to hold numbers. This and the members below are not saved.
  bool declared_numbers = false;
  /// Whether the members above come from other data, so that this table's rows cannot change them.
  bool frozen = false;
  /// Finds the categories in other letter cases and Unicode forms.
  CategoryIndex variants;

  void set_categories(std::vector<std::string> sorted);
  /// The index of the category that has this name or, failing that, a variant of it.
  std::optional<std::size_t> find_category(std::string_view category) const;
  /// How many numbers of the model's input come from this column.
  std::int64_t width() const;
  /// Parses a cell of this column of `table`.
  Cell classify(std::string_view text, Notation notation, const TableEncoding& table) const;
  /// The model's input for a number, or for a missing one.
  float scaled(const Cell& cell) const;
  /// Writes an input's `width` numbers. A category that training did not have is all zeros.
  void write(const Cell& cell, std::string_view text, float* to) const;
};

}  // namespace tables

struct TableEncoding {
  /// All columns of the first training file.
  std::vector<tables::Column> columns;
  /// Indices of columns, in the order of the label's values.
  std::vector<std::size_t> labels;
  bool has_header = true;
  Targets targets = Targets::classes;
  /// The user's words for a missing value.
  std::vector<std::string> missing;
  /// The shape of the input before any transform.
  Shape shape;
  /// The numbers among `missing`, which match however they are written. Runs of release 0.1.0 have
  /// none, and resume without.
  std::vector<double> missing_numbers;
  /// The decimal mark that the user gave for training, or 0.
  char decimal = 0;
};

namespace tables {

/// The most numbers that a row may become.
constexpr std::int64_t most_inputs = 1 << 22;

/// A column's scale under Scaling::pixels.
constexpr double pixel_scale = 255;

/// Finds a name as it is or, failing that, if only one column has it in another letter case.
class NameIndex {
 public:
  explicit NameIndex(std::span<const std::string> names);

  std::optional<std::size_t> find(const std::string& name) const;

 private:
  std::map<std::string, std::size_t> exact_;
  std::multimap<std::string, std::size_t> folded_;
};

/// The one column with a name such as "label". Throws InputError unless there is one.
std::size_t usual_label(const std::string& file, const Layout& layout);

/// Makes these columns the labels.
void set_labels(TableEncoding& encoding, std::vector<std::size_t> labels, Targets targets);

/// Decides what each column of a training file is for. `infer_schema` fills in the rest.
TableEncoding choose_columns(const std::string& file, const Layout& layout,
                             const OpenOptions& options);

/// The column that the user means by a name or an index. `option` is the member of TableOptions.
std::size_t find_column(const std::string& file, std::span<const std::string> names,
                        const std::string& wanted, std::string_view option);

/// For each column of the encoding, the index of its cell in a file's rows, if it is read.
using CellIndices = std::vector<std::optional<std::size_t>>;

/// Whether columns are matched by position, because the file or the training data has no header.
bool matches_by_position(const Layout& layout, const TableEncoding& encoding);

/// Whether columns are matched by position, and the file has as many as the training data.
bool has_label_positions(const Layout& layout, const TableEncoding& encoding);

/// Finds the encoding's columns in a file, by name or position. Throws InputError if one is absent.
CellIndices match_columns(const std::string& file, const Layout& layout,
                          const TableEncoding& encoding, const OpenOptions& options);

/// The names that the user gave to the label's columns.
std::vector<std::string> label_keys(const OpenOptions& options);

/// Whether a format without columns can hold the same examples: nothing is standardized, and no
/// input is a category.
bool is_plain(const TableEncoding& encoding);

/// The labels' names and scales. Empty where the label is a class.
std::vector<Target> targets_of(const TableEncoding& encoding);

/// The name by which an option can refer to a column, or its index if the name cannot be typed.
std::string key_of(const TableEncoding& encoding, std::size_t column);
/// The value of a list option in a message, such as {"a", "b"}.
std::string braced(const std::vector<std::string>& values);

/// The frozen columns of `options.like` or `options.start_from`, with any new words in `missing`.
TableEncoding reuse_encoding(const TableEncoding& earlier, const OpenOptions& options);

/// Prepares frozen columns for fine-tuning on a new file. The inputs stay as they are. The labels
/// are fitted anew if they are other columns or of another kind. Throws InputError for an option
/// that asks for other inputs than the weights know.
void adapt_encoding(TableEncoding& encoding, const std::string& file, const Layout& layout,
                    const OpenOptions& options);

/// Throws InputError unless a table is scaled like the inputs of a run that was not trained on one.
void require_same_scaling(const std::string& file, const Encoding& run, Scaling scaling);

}  // namespace tables
}  // namespace lockstep::data
