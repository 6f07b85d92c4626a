// Which columns make an example, and where each file has them.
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
#include "data/tables/layout.hpp"
#include "data/tables/spellings.hpp"

namespace lockstep::data {
namespace tables {

enum class Use : std::uint8_t { none, input, label };

enum class Content : std::uint8_t {
  /// Of a class label, whole numbers.
  numbers,
  /// Found to be text.
  names,
  /// Said to be text. Then NA and its like are names too.
  declared_names,
};

struct Column {
  /// As the first training file has it.
  std::string name;
  Use use = Use::input;
  Content content = Content::numbers;
  /// Of an input of names, sorted by their bytes. Each has a place in the input.
  std::vector<std::string> categories;
  /// What a missing number is taken for.
  double mean = 0;
  /// A number becomes (number - offset) / scale.
  double offset = 0;
  double scale = 1;

  /// The rest is not saved. Whether the user says that it holds numbers, whatever they look like.
  bool declared_numbers = false;
  /// Whether all the above comes from other data, so that this table's rows cannot change it.
  bool inherited = false;
  /// Of the categories.
  Spellings spellings;

  void set_categories(std::vector<std::string> sorted);
  /// The index of the category that has this name or, failing that, another spelling of it.
  std::optional<std::size_t> find_category(std::string_view category) const;
  /// The places that it has in the input.
  std::int64_t width() const;
  /// What a cell holds, in this column of `table`.
  Cell classify(std::string_view text, Notation notation, const TableEncoding& table) const;
  /// What the model gets of a number, or of a missing one.
  float scaled(const Cell& cell) const;
  /// Of an input: fills its places. A name that training did not have is none of the categories.
  void write(const Cell& cell, std::string_view text, float* to) const;
};

}  // namespace tables

struct TableEncoding {
  /// All those of the first training file.
  std::vector<tables::Column> columns;
  /// Indices of columns, in the order of the label's values.
  std::vector<std::size_t> labels;
  bool has_header = true;
  Targets targets = Targets::classes;
  /// The user's words for no value.
  std::vector<std::string> missing;
  /// Of the input before any transform.
  Shape shape;
  /// The numbers among `missing`, which match however they are written. Runs of release 0.1.0 have
  /// none, and go on training without.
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

/// Says what each column of a training file is for. What they hold is yet to be learnt.
TableEncoding choose_columns(const std::string& file, const Layout& layout,
                             const OpenOptions& options);

/// The column that the user means by a name or an index. `option` is for the message.
std::size_t find_column(const std::string& file, std::span<const std::string> names,
                        const std::string& wanted, std::string_view option);

/// For each column of the encoding, its cell in this file's rows, unless it is not read.
using Cells = std::vector<std::optional<std::size_t>>;

/// Whether either side has no header.
bool goes_by_place(const Layout& layout, const TableEncoding& encoding);

/// Whether the file goes by place and has a cell for each label, which may also be any other.
bool has_label_places(const Layout& layout, const TableEncoding& encoding);

/// By name or, where either side has no header, by place. Throws InputError if one is not there.
Cells match_columns(const std::string& file, const Layout& layout, const TableEncoding& encoding,
                    const OpenOptions& options);

/// The names that the user gave to the label's columns.
std::vector<std::string> label_keys(const OpenOptions& options);

/// Whether a format without columns can hold the same examples: nothing is standardised, and no
/// input is a category.
bool is_plain(const TableEncoding& encoding);

/// Empty where the label is a class.
std::vector<Target> targets_of(const TableEncoding& encoding);

/// What to give an option such as --drop-columns for this column.
std::string key_of(const TableEncoding& encoding, std::size_t column);

}  // namespace tables
}  // namespace lockstep::data
