// Without a header, columns are matched by position, and no name shows a wrong order. So their
// values are compared with those that training had.
#include <algorithm>
#include <cmath>
#include <vector>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/tables/table.hpp"

namespace lockstep::data::tables {
namespace {

/// Fewer rows say little of a column, since any of them may be an outlier.
constexpr std::int64_t many_rows = 10;
/// Limits on the z-score of a column's mean. A few rows may lie further off than many.
constexpr double near_z = 2;
constexpr double far_z = 4;
constexpr double far_z_for_few = 10;

/// Only for a standardized column does the encoding tell how widely it varied.
bool is_standardized(const Column& column) {
  return column.use != Use::none && column.content == Content::numbers &&
         column.offset == column.mean && column.scale != 1;
}

double z_score(const Moments& found, const Column& column) {
  return found.count > 0 && is_standardized(column)
             ? std::abs(found.mean - column.mean) / column.scale
             : 0;
}

bool resembles(const Moments& found, const Column& column) {
  const double spread = std::sqrt(found.squares / static_cast<double>(found.count)) / column.scale;
  return is_standardized(column) && z_score(found, column) < near_z &&
         (found.count < many_rows || (spread > 1 / far_z && spread < far_z));
}

/// Looks for a sign that a file has its columns in another order. It borrows its arguments.
class OrderCheck {
 public:
  OrderCheck(const Table& table, const TableFile& file)
      : columns_(table.encoding.columns), found_(table.stats.columns), table_(table), file_(file) {}

  std::optional<std::string> find_mismatch() const {
    for (std::size_t index = 0; index < columns_.size(); ++index) {
      if (auto cause = columns_[index].use == Use::input ? of_input(index) : of_label(index))
        return cause;
    }
    return of_farthest();
  }

 private:
  std::optional<std::string> of_input(std::size_t index) const {
    const Column& column = columns_[index];
    const ColumnStats& found = found_[index];
    if (column.content != Content::numbers) return std::nullopt;
    // One word alone may be a mark for a missing value.
    if (found.words > found.numbers && found.bad_values.size() > 1) {
      return cause(index, fmt::format("holds text such as {}, where training had numbers",
                                      shown(found.bad_values.begin()->first)));
    }
    // Consecutive numbers are no ids if training had the like, as with years.

    const bool has_header = file_.layout.header_line > 0;
    const bool is_unlike =
        z_score(found.moments, column) > far_z ||
        (has_header && is_named_as_id(name_in_file(index)) && !is_standardized(column));
    if (is_unlike && looks_like_row_id(name_in_file(index), found.smallest))
      return cause(index, "numbers the rows, like an id");
    return std::nullopt;
  }

  /// Checks a label that is not read. An unlabelled file may have one placeholder in all rows.
  std::optional<std::string> of_label(std::size_t index) const {
    const ColumnStats& found = found_[index];
    if (table_.encoding.targets != Targets::classes ||
        columns_[index].content == Content::declared_names || !found.smallest.has_fraction ||
        found.moments.least == found.moments.most) {
      return std::nullopt;
    }
    return fmt::format("column {}, which is taken for the label, has fractions and no classes",
                       index);
  }

  /// New data may drift, so values that are far off count only if they are like another column's.
  std::optional<std::string> of_farthest() const {
    std::vector<double> z_scores(columns_.size());
    std::int64_t compared = 0;
    for (std::size_t index = 0; index < columns_.size(); ++index) {
      if (columns_[index].use != Use::input || !is_standardized(columns_[index])) continue;
      z_scores[index] = z_score(found_[index].moments, columns_[index]);
      ++compared;
    }
    const std::size_t index = std::ranges::max_element(z_scores) - z_scores.begin();
    const Moments& found = found_[index].moments;
    const auto far_off =
        std::ranges::count_if(z_scores, [](double one) { return one > far_z_for_few; });
    if (z_scores[index] <= far_z || (found.count < many_rows && 4 * far_off < compared))
      return std::nullopt;
    const auto other = std::ranges::find_if(
        columns_, [&](const Column& column) { return resembles(found, column); });
    if (other == columns_.end()) return std::nullopt;
    const std::string means = fmt::format("has a mean of {:.3g}, where training had {:.3g}",
                                          found.mean, columns_[index].mean);
    return cause(index, means + ", and is like training's column " + shown(other->name));
  }

  const std::string& name_in_file(std::size_t index) const {
    return file_.layout.names[file_.cells[index].value()];
  }

  std::string cause(std::size_t index, const std::string& what) const {
    return fmt::format("its column {}, which is taken for training's {}, {}",
                       shown(name_in_file(index)), shown(columns_[index].name), what);
  }

  const std::vector<Column>& columns_;
  const std::vector<ColumnStats>& found_;
  const Table& table_;
  const TableFile& file_;
};

}  // namespace

std::string describe_positions(const Layout& layout, const TableEncoding& encoding) {
  std::string text =
      fmt::format("{}, so columns are matched by position",
                  layout.header_line == 0 ? "it has no header" : "the training data has no header");
  if (encoding.labels.empty()) return text;
  if (!has_label_positions(layout, encoding)) return text + ", and none is taken for the label";
  std::vector<std::string> labels;
  for (const std::size_t label : encoding.labels) labels.push_back(shown(layout.names[label]));
  return fmt::format("{}, with {} as the label", text, format_list(labels));
}

void check_column_order(const Table& table, const OpenOptions& options) {
  if (!options.like || options.resumes || options.start_from || options.table.header) return;
  const auto file = std::ranges::find_if(table.files, [&](const TableFile& one) {
    return matches_by_position(one.layout, table.encoding);
  });
  if (file == table.files.end()) return;
  const std::optional<std::string> cause = OrderCheck(table, *file).find_mismatch();
  if (!cause) return;
  reject(
      "{}: {}. But {}.\nGive training's columns in their order, and no others. If they are so, "
      "confirm it with `TableOptions::header = {}`.",
      table.name, describe_positions(file->layout, table.encoding), *cause,
      file->layout.header_line);
}

}  // namespace lockstep::data::tables
