// Tells the user how a table was read, so that a wrong guess shows at the start of a run.
#include <algorithm>
#include <map>
#include <set>

#include <fmt/core.h>

#include "core/text.hpp"
#include "data/tables/table.hpp"

namespace lockstep::data::tables {
namespace {

using Lines = std::vector<std::string>;

bool has_frozen_columns(const Table& table) {
  return std::ranges::any_of(table.encoding.columns, &Column::frozen);
}

/// The names of a file's columns that the encoding does not have.
Lines further_columns(const TableFile& file, const TableEncoding& encoding) {
  if (matches_by_position(file.layout, encoding)) return {};
  std::set<std::string> known;
  for (const Column& column : encoding.columns) known.insert(folded(column.name));
  Lines further;
  for (const std::string& name : file.layout.names) {
    if (!known.contains(folded(name))) further.push_back(shown(name));
  }
  return further;
}

/// Notes each guess about the files' layouts, unless it is the usual case.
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
    if (matches_by_position(layout, table.encoding))
      remark(describe_positions(layout, table.encoding));
    if (layout.separator == ' ' && options.table.separator == 0)
      remark("spaces separate the cells");
    if (layout.notation.decimal == ',' && !layout.notation.stated)
      remark("decimals follow a comma");
    if (layout.notation.stated && options.table.decimal == 0) {
      remark(fmt::format("decimals follow a {}, as in training",
                         layout.notation.decimal == ',' ? "comma" : "point"));
    }
    if (options.like) continue;
    if (const Lines extra = further_columns(file, table.encoding); !extra.empty()) {
      remark(fmt::format("left out, since {} lacks them: {}",
                         has_frozen_columns(table) ? "the run to start from" : "the first file",
                         format_list(extra, 10)));
    }
  }
  for (const auto& [remark, files] : files_by_remark) {
    notes.push_back(fmt::format("{}: {}", format_list(files, 3), remark));
  }
}

std::string describe_scaling(const Table& table, Scaling scaling) {
  if (has_frozen_columns(table)) return "scaled as in the run";
  if (scaling == Scaling::none) return "as they are";
  if (scaling == Scaling::pixels) return "divided by 255";
  const bool holds_out = std::ranges::any_of(
      table.files, [](const TableFile& file) { return !file.held_out.empty(); });
  if (holds_out) return "standardized over the rows that are not held out";
  return "standardized over all " + plural(table.stats.rows - table.stats.bad_rows, "row");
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
  add(scales_labels ? "the label, standardized, and so is the loss" : "the label", labels);
  add("numbers, " + describe_scaling(table, options.table.scaling), numbers);
  add("categories", categories);
  add("left out as dropped, empty or a row index", unused);
}

/// Notes a column's first value of each kind that the user might not expect.
void describe_values(const Table& table, std::size_t index, Lines& notes) {
  const Column& column = table.encoding.columns[index];
  const ColumnStats& found = table.stats.columns[index];
  const ValueCounts values = values_of(table, index);
  const auto note_first = [&](const ValueCounts& names, std::string_view remark,
                              const auto& applies) {
    const auto entry = std::ranges::find_if(names, applies);
    if (entry == names.end()) return;
    notes.push_back(fmt::format("{}, column {}: {} {}", table.describe(entry->second.first),
                                shown(column.name), shown(entry->first), remark));
  };
  note_first(found.names,
             "is the same value as another, in a different letter case or Unicode form",
             [&](const auto& entry) { return !values.contains(entry.first); });
  note_first(values, "occurs only in held-out rows, so the model cannot learn it",
             [](const auto& entry) { return entry.second.in_training() == 0; });
  if (found.unseen <= 5 * std::ssize(values)) return;
  note_first(values, "occurs only here, and counts as a value of its own", [](const auto& entry) {
    return entry.second.count == 1 && entry.second.held_out == 0;
  });
}

void describe_missing(const Table& table, Lines& notes) {
  struct Count {
    std::int64_t cells = 0;
    Lines columns;
  };
  Count numbers;
  Count categories;
  Count unseen;
  for (std::size_t index = 0; index < table.encoding.columns.size(); ++index) {
    const Column& column = table.encoding.columns[index];
    const ColumnStats& found = table.stats.columns[index];
    if (!column.frozen) describe_values(table, index, notes);
    if (column.use != Use::input) continue;
    const auto add = [&](Count& count, std::int64_t cells, const std::string& more) {
      count.cells += cells;
      count.columns.push_back(
          fmt::format("{} in {}{}", format_count(cells), shown(column.name), more));
    };
    if (found.missing > 0)
      add(column.content == Content::numbers ? numbers : categories, found.missing, "");
    if (column.frozen && found.unseen > 0) {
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

std::vector<std::string> describe_table(const Table& table, const OpenOptions& options) {
  Lines notes;
  describe_layouts(table, options, notes);
  if (!options.like) describe_columns(table, options, notes);
  describe_missing(table, notes);
  if (table.stats.bad_rows > 0) {
    notes.push_back(
        fmt::format("{}: {} to skip", table.name, plural(table.stats.bad_rows, "bad row")));
  }
  return notes;
}

}  // namespace lockstep::data::tables
