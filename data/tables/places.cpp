#include "data/tables/places.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include <fmt/format.h>

#include "core/text.hpp"

namespace lockstep::data::tables {
namespace {

/// Fewer rows say little of a column, since any of them may be an outlier.
constexpr std::int64_t many_rows = 10;
/// Distances from the training mean, in its deviations: of many rows' mean, and of a few rows'.
constexpr double near = 2;
constexpr double far = 4;
constexpr double far_for_few = 10;

/// Otherwise the encoding does not tell how widely the column varied.
bool is_standardised(const Column& column) {
  return column.use != Use::none && column.content == Content::numbers &&
         column.offset == column.mean && column.scale != 1;
}

double distance(const Moments& found, const Column& column) {
  return found.count > 0 && is_standardised(column)
             ? std::abs(found.mean - column.mean) / column.scale
             : 0;
}

bool resembles(const Moments& found, const Column& column) {
  const double spread = std::sqrt(found.squares / static_cast<double>(found.count)) / column.scale;
  return is_standardised(column) && distance(found, column) < near &&
         (found.count < many_rows || (spread > 1 / far && spread < far));
}

/// Looks for the cause of a doubt in the first file that goes by place. It borrows its arguments.
class PlaceCheck {
 public:
  PlaceCheck(const Table& table, const TableFile& file)
      : columns_(table.encoding.columns), found_(table.tally.columns), table_(table), file_(file) {}

  std::optional<std::string> misfit() const {
    for (std::size_t index = 0; index < columns_.size(); ++index) {
      if (auto cause = columns_[index].use == Use::input ? of_input(index) : of_label(index))
        return cause;
    }
    return of_farthest();
  }

 private:
  std::optional<std::string> of_input(std::size_t index) const {
    const Column& column = columns_[index];
    const ColumnTally& found = found_[index];
    if (column.content != Content::numbers) return std::nullopt;
    // One word alone may be a mark for no value.
    if (found.words > found.numbers && found.refused.size() > 1) {
      return cause(index, fmt::format("holds text such as {}, where training had numbers",
                                      shown(found.refused.begin()->first)));
    }
    // Training may have had such numbers too, as with years.
    const Moments& moments = found.moments;
    const bool has_header = file_.layout.header_line > 0;
    const bool is_unlike =
        distance(moments, column) > far ||
        (has_header && is_named_as_id(name_of(index)) && !is_standardised(column));
    if (is_unlike && numbers_the_rows(name_of(index), found.serials))
      return cause(index, "numbers the rows, like an id");
    return std::nullopt;
  }

  /// Of a label that is not read. A file without answers may have one placeholder for them all.
  std::optional<std::string> of_label(std::size_t index) const {
    const ColumnTally& found = found_[index];
    if (table_.encoding.targets != Targets::classes ||
        columns_[index].content == Content::declared_names || !found.serials.has_fraction ||
        found.moments.least == found.moments.most) {
      return std::nullopt;
    }
    return fmt::format("column {}, which is taken for the label, has fractions and no classes",
                       index);
  }

  /// New data may drift, so values that are far off count only if they are like another column's.
  std::optional<std::string> of_farthest() const {
    std::vector<double> distances(columns_.size());
    std::int64_t compared = 0;
    for (std::size_t index = 0; index < columns_.size(); ++index) {
      if (columns_[index].use != Use::input || !is_standardised(columns_[index])) continue;
      distances[index] = distance(found_[index].moments, columns_[index]);
      ++compared;
    }
    const std::size_t index = std::ranges::max_element(distances) - distances.begin();
    const Moments& found = found_[index].moments;
    const auto far_off =
        std::ranges::count_if(distances, [](double one) { return one > far_for_few; });
    if (distances[index] <= far || (found.count < many_rows && 4 * far_off < compared))
      return std::nullopt;
    const auto other = std::ranges::find_if(
        columns_, [&](const Column& column) { return resembles(found, column); });
    if (other == columns_.end()) return std::nullopt;
    return cause(
        index,
        fmt::format(
            "has a mean of {:.3g}, where training had {:.3g}, and is like training's column {}",
            found.mean, columns_[index].mean, shown(other->name)));
  }

  const std::string& name_of(std::size_t index) const {
    return file_.layout.names[file_.cells[index].value()];
  }

  std::string cause(std::size_t index, const std::string& what) const {
    return fmt::format("its column {}, which is taken for training's {}, {}", shown(name_of(index)),
                       shown(columns_[index].name), what);
  }

  const std::vector<Column>& columns_;
  const std::vector<ColumnTally>& found_;
  const Table& table_;
  const TableFile& file_;
};

}  // namespace

std::string describe_places(const Layout& layout, const TableEncoding& encoding) {
  std::string text =
      fmt::format("{}, so columns go by their place",
                  layout.header_line == 0 ? "it has no header" : "the training data has no header");
  if (encoding.labels.empty()) return text;
  if (!has_label_places(layout, encoding)) return text + ", and none is taken for the label";
  std::vector<std::string> labels;
  for (const std::size_t label : encoding.labels) labels.push_back(shown(layout.names[label]));
  return fmt::format("{}, with {} as the label", text, format_list(labels));
}

std::optional<Doubt> doubt_on_places(const Table& table, const OpenOptions& options) {
  // With `start_from` too, it is the validation set of a run that resumes.
  if (!options.like || options.start_from || options.table.header) return std::nullopt;
  const auto file = std::ranges::find_if(
      table.files, [&](const TableFile& one) { return goes_by_place(one.layout, table.encoding); });
  if (file == table.files.end()) return std::nullopt;
  const std::optional<std::string> cause = PlaceCheck(table, *file).misfit();
  if (!cause) return std::nullopt;
  const std::int64_t line = file->layout.header_line;
  return Doubt{
      fmt::format("{}: {}. But {}.\nGive training's columns in their order, and no others. If they "
                  "are so, confirm it with --header {}.",
                  table.name, describe_places(file->layout, table.encoding), *cause,
                  line == 0 ? "none" : std::to_string(line))};
}

}  // namespace lockstep::data::tables
