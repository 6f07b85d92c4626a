#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "core/text.hpp"
#include "data/tables/table.hpp"

namespace lockstep::data::tables {
namespace {

using Lines = std::vector<std::string>;

/// Each guess about the files, unless it is the plain case.
void describe_layouts(const Table& table, const OpenOptions& options, Lines& notes) {
  std::map<std::string, Lines> files_by_remark;
  for (const TableFile& file : table.files) {
    const Layout& layout = file.layout;
    const auto remark = [&](const std::string& text) {
      files_by_remark[text].push_back(file.file.name);
    };
    if (layout.names.empty()) continue;
    if (layout.has_title) {
      remark(fmt::format("the text above line {} is no part of the table",
                         layout.header_line > 0 ? layout.header_line : layout.start.line));
    }
    if (layout.header_line == 0 && !options.table.header) {
      remark("no header was found, so columns go by their place");
    }
    if (layout.notation.decimal == ',' && !layout.notation.stated)
      remark("decimals follow a comma");
    const std::int64_t read =
        std::ssize(file.cells) - std::ranges::count(file.cells, Cells::value_type());
    const std::int64_t extra = std::ssize(layout.names) - read -
                               std::ranges::count(table.encoding.columns, Use::none, &Column::use);
    if (!options.like && extra > 0) remark("columns that the first file lacks are left out");
  }
  for (const auto& [remark, files] : files_by_remark) {
    notes.push_back(fmt::format("{}: {}", format_list(files, 3), remark));
  }
}

std::string describe_scaling(const Table& table, Scaling scaling) {
  if (scaling == Scaling::none) return "as they are";
  if (scaling == Scaling::pixels) return "divided by 255";
  return "standardised over all " + plural(table.tally.rows - table.tally.bad_rows, "row");
}

void describe_columns(const Table& table, const OpenOptions& options, Lines& notes) {
  Lines numbers;
  Lines categories;
  Lines labels;
  Lines unused;
  for (const Column& column : table.encoding.columns) {
    const std::string name = shown(column.name);
    if (column.use != Use::input) {
      (column.use == Use::label ? labels : unused).push_back(name);
    } else if (column.content == Content::numbers) {
      numbers.push_back(name);
    } else {
      categories.push_back(fmt::format("{} ({})", name, column.categories.size()));
    }
  }
  const auto add = [&](std::string_view title, const Lines& names) {
    if (!names.empty())
      notes.push_back(fmt::format("{}: {}: {}", table.name, title, format_list(names, 10)));
  };
  const bool scales_labels = options.targets == Targets::values && !options.unit_targets &&
                             options.table.scaling == Scaling::standard;
  add(scales_labels ? "the label, standardised, and so are the loss and mae" : "the label", labels);
  add("numbers, " + describe_scaling(table, options.table.scaling), numbers);
  add("categories", categories);
  add("left out as dropped, empty or a row index", unused);
}

/// The first value that may be a misspelling: it differs from another in letter case alone, or
/// occurs once where the others are common.
void describe_strays(const Table& table, std::size_t column, Lines& notes) {
  const ColumnTally& found = table.tally.columns[column];
  std::map<std::string, std::string_view> seen;
  for (const auto& [name, occurrences] : found.names) {
    const auto [other, is_new] = seen.emplace(folded(name), name);
    const bool is_rare = occurrences.count == 1 && found.unseen > 5 * std::ssize(found.names);
    if (is_new && !is_rare) continue;
    notes.push_back(
        fmt::format("{}, line {}, column {}: {} {}", table.files[occurrences.first.file].file.name,
                    occurrences.first.line, shown(table.encoding.columns[column].name), shown(name),
                    is_new ? "occurs only here, and counts as a value of its own"
                           : "counts as another value than " + shown(other->second)));
    return;
  }
}

void describe_gaps(const Table& table, const OpenOptions& options, Lines& notes) {
  struct Count {
    std::int64_t cells = 0;
    Lines columns;
  };
  Count numbers;
  Count categories;
  Count unseen;
  for (std::size_t index = 0; index < table.encoding.columns.size(); ++index) {
    const Column& column = table.encoding.columns[index];
    const ColumnTally& found = table.tally.columns[index];
    if (!options.like) describe_strays(table, index, notes);
    if (column.use != Use::input) continue;
    const auto add = [&](Count& count, std::int64_t cells, const std::string& more) {
      count.cells += cells;
      count.columns.push_back(
          fmt::format("{} in {}{}", format_count(cells), shown(column.name), more));
    };
    if (found.missing > 0)
      add(column.content == Content::numbers ? numbers : categories, found.missing, "");
    if (options.like && found.unseen > 0) {
      add(unseen, found.unseen, fmt::format(" (such as {})", shown(found.names.begin()->first)));
    }
  }
  const auto report = [&](const Count& count, std::string_view what) {
    if (count.cells == 0) return;
    notes.push_back(fmt::format("{}: {} with {}: {}", table.name, plural(count.cells, "cell"), what,
                                format_list(count.columns)));
  };
  report(numbers, "no number, taken as the training mean");
  report(categories, "no category, taken as all zeros");
  report(unseen, "a category that training did not have, taken as all zeros");
}

}  // namespace

std::vector<std::string> describe(const Table& table, const OpenOptions& options) {
  Lines notes;
  describe_layouts(table, options, notes);
  if (!options.like) describe_columns(table, options, notes);
  describe_gaps(table, options, notes);
  if (table.tally.bad_rows > 0) {
    notes.push_back(
        fmt::format("{}: {} to skip", table.name, plural(table.tally.bad_rows, "bad row")));
  }
  return notes;
}

}  // namespace lockstep::data::tables
