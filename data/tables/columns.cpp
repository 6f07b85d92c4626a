#include "data/tables/columns.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include <fmt/format.h>

#include <lockstep/core/spelling.hpp>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::data::tables {
namespace {

constexpr auto usual_labels = std::to_array<std::string_view>({"label", "target", "class", "y"});

std::string list_columns(std::span<const std::string> names) {
  std::vector<std::string> items;
  for (const std::string& name : names) items.push_back(shown(name));
  return fmt::format("{}: {}", plural(std::ssize(names), "column"), format_list(items, 12));
}

/// Whether this is the index column that pandas and R write first, or pandas's name for it.
bool is_row_index(const std::string& name) {
  return name.empty() || folded(name).starts_with("unnamed: 0");
}

CellIndices match_by_position(const std::string& file, const Layout& layout,
                              const TableEncoding& encoding, bool labelled) {
  const std::size_t all = encoding.columns.size();
  const bool lacks_labels = !labelled && layout.names.size() == all - encoding.labels.size();
  if (layout.names.size() != all && !lacks_labels) {
    reject(
        "{} has {}, but the training data has {}, and without a header they are matched by "
        "position. Give the same columns, or give both a header.",
        file, plural(std::ssize(layout.names), "column"), all);
  }
  if (layout.has_title && layout.header_line == 0 && encoding.has_header) {
    reject(
        "{}: it has none of the training data's column names. Check `TableOptions::separator` and "
        "`TableOptions::header`.",
        file);
  }
  CellIndices cells(all);
  std::size_t cell = 0;
  for (std::size_t column = 0; column < all; ++column) {
    const Use use = encoding.columns[column].use;
    if (use == Use::input || (use == Use::label && labelled)) cells[column] = cell;
    if (use != Use::label || !lacks_labels) ++cell;
  }
  return cells;
}

}  // namespace

void Column::set_categories(std::vector<std::string> sorted) {
  categories = std::move(sorted);
  variants = CategoryIndex(categories);
}

std::optional<std::size_t> Column::find_category(std::string_view category) const {
  const auto found = std::ranges::lower_bound(categories, category, std::less<>());
  if (found != categories.end() && *found == category) return found - categories.begin();
  return variants.find(category);
}

std::int64_t Column::width() const {
  if (use != Use::input) return 0;
  return content == Content::numbers ? 1 : std::ssize(categories);
}

Cell Column::classify(std::string_view text, Notation notation, const TableEncoding& table) const {
  const Cell cell = tables::classify(text, notation, table.missing);
  // As a category 007 is not 7, though 7.0 is.
  if (cell.kind == Cell::Kind::number &&
      std::ranges::count(table.missing_numbers, cell.value) > 0 &&
      (content == Content::numbers || text.find_first_of(".,") != std::string_view::npos)) {
    return {};
  }
  const bool is_name = cell.kind == Cell::Kind::missing && !text.empty() &&
                       content == Content::declared_names &&
                       std::ranges::count(table.missing, text) == 0;
  return is_name ? Cell{Cell::Kind::word} : cell;
}

float Column::scaled(const Cell& cell) const {
  return static_cast<float>(((cell.kind == Cell::Kind::missing ? mean : cell.value) - offset) /
                            scale);
}

void Column::write(const Cell& cell, std::string_view text, float* to) const {
  if (content == Content::numbers) {
    *to = scaled(cell);
    return;
  }
  std::fill_n(to, width(), 0.0F);
  if (cell.kind == Cell::Kind::missing) return;
  std::array<char, 24> scratch{};
  if (const auto index = find_category(name_of(text, cell, scratch))) to[*index] = 1;
}

NameIndex::NameIndex(std::span<const std::string> names) {
  for (std::size_t column = 0; column < names.size(); ++column) {
    exact_.emplace(names[column], column);
    folded_.emplace(folded(names[column]), column);
  }
}

std::optional<std::size_t> NameIndex::find(const std::string& name) const {
  if (const auto found = exact_.find(name); found != exact_.end()) return found->second;
  const std::string key = folded(name);
  return folded_.count(key) == 1 ? std::optional(folded_.find(key)->second) : std::nullopt;
}

std::size_t usual_label(const std::string& file, const Layout& layout) {
  std::vector<std::size_t> found;
  for (std::size_t column = 0; column < layout.names.size(); ++column) {
    if (std::ranges::count(usual_labels, folded(layout.names[column])) > 0) found.push_back(column);
  }
  // Next to an x, a y may well be a coordinate.
  if (found.size() > 1) {
    std::erase_if(found, [&](std::size_t column) { return folded(layout.names[column]) == "y"; });
  }
  if (found.size() == 1) return found.front();
  reject(
      "{}: which column is the label? Give `TableOptions::label_columns` its name or index, or -1 "
      "for the last. It has {}.",
      file, list_columns(layout.names));
}

std::vector<std::string> label_keys(const OpenOptions& options) {
  if (!options.table.label_columns.empty() || options.label_key.empty()) {
    return options.table.label_columns;
  }
  return {options.label_key};
}

std::size_t find_column(const std::string& file, std::span<const std::string> names,
                        const std::string& wanted, std::string_view option) {
  if (const auto column = NameIndex(names).find(wanted)) return *column;
  std::int64_t index = 0;
  const char* const last = wanted.data() + wanted.size();
  const auto [end, error] = std::from_chars(wanted.data(), last, index);
  if (error == std::errc() && end == last && index >= -std::ssize(names) &&
      index < std::ssize(names)) {
    return index < 0 ? index + std::ssize(names) : index;
  }
  const std::optional<std::string> meant = closest(wanted, names);
  reject("{} has no column {} for `TableOptions::{}`. {}It has {}.{}", file, shown(wanted), option,
         meant ? fmt::format("Did you mean {}? ", shown(*meant)) : "", list_columns(names),
         names.size() == 1 ? " If it has more, give `TableOptions::separator`." : "");
}

void set_labels(TableEncoding& encoding, std::vector<std::size_t> labels, Targets targets) {
  for (const std::size_t label : labels) {
    Column& column = encoding.columns[label];
    if (column.use == Use::label)
      reject("`TableOptions::label_columns` names {} twice.", shown(column.name));
    if (targets == Targets::values) column.content = Content::numbers;
    column.use = Use::label;
  }
  if (labels.size() > 1 && targets == Targets::classes) {
    reject(
        "`TableOptions::label_columns` names {} columns, but a class is one. Give "
        "`OpenOptions::targets = Targets::values` for several values, or "
        "`OpenOptions::unit_targets = true` for several answers from 0 to 1.",
        labels.size());
  }
  encoding.labels = std::move(labels);
  encoding.targets = targets;
}

TableEncoding choose_columns(const std::string& file, const Layout& layout,
                             const OpenOptions& options) {
  const std::vector<std::string>& names = layout.names;
  TableEncoding encoding{.has_header = layout.header_line > 0,
                         .missing = options.table.missing,
                         .missing_numbers = numbers_among(options.table.missing),
                         .decimal = options.table.decimal};
  std::vector<Column>& columns = encoding.columns;
  for (const std::string& name : names) columns.push_back({.name = name});
  for (Column& column : columns) {
    if (!is_row_index(column.name)) break;
    column.use = Use::none;
  }
  for (const std::string& name : options.table.category_columns) {
    columns[find_column(file, names, name, "category_columns")].content = Content::declared_names;
  }
  for (const std::string& name : options.table.number_columns) {
    Column& column = columns[find_column(file, names, name, "number_columns")];
    if (column.content == Content::declared_names) {
      reject(
          "`TableOptions::number_columns` and `TableOptions::category_columns` both name {}. "
          "Choose one.",
          shown(column.name));
    }
    column.declared_numbers = true;
    column.use = Use::input;
  }
  std::vector<std::size_t> labels;
  if (options.labelled) {
    for (const std::string& name : label_keys(options)) {
      labels.push_back(find_column(file, names, name, "label_columns"));
    }
    if (labels.empty()) labels.push_back(usual_label(file, layout));
  }
  set_labels(encoding, std::move(labels), options.targets);
  for (const std::string& name : options.table.drop_columns) {
    Column& column = columns[find_column(file, names, name, "drop_columns")];
    if (column.use == Use::label) {
      reject("`TableOptions::drop_columns` names {}, which is the label. That is no input anyway.",
             shown(column.name));
    }
    column.use = Use::none;
  }
  return encoding;
}

bool matches_by_position(const Layout& layout, const TableEncoding& encoding) {
  return !layout.names.empty() && (layout.header_line == 0 || !encoding.has_header);
}

bool has_label_positions(const Layout& layout, const TableEncoding& encoding) {
  return matches_by_position(layout, encoding) && layout.names.size() == encoding.columns.size();
}

CellIndices match_columns(const std::string& file, const Layout& layout,
                          const TableEncoding& encoding, const OpenOptions& options) {
  if (layout.names.empty()) return CellIndices(encoding.columns.size());
  if (matches_by_position(layout, encoding)) {
    return match_by_position(file, layout, encoding, options.labelled);
  }
  const NameIndex index(layout.names);
  const std::vector<std::string> keys = label_keys(options);
  CellIndices cells(encoding.columns.size());
  std::vector<bool> taken(layout.names.size());
  for (std::size_t place = 0; place < cells.size(); ++place) {
    const Column& column = encoding.columns[place];
    if (column.use == Use::none || (column.use == Use::label && !options.labelled)) continue;
    const bool same_place = place < layout.names.size() && layout.names[place] == column.name;
    cells[place] = same_place ? place : index.find(column.name);
    // Other data may have its labels under other names.
    if (!cells[place] && column.use == Use::label && options.like &&
        keys.size() == encoding.labels.size()) {
      const auto label = std::ranges::find(encoding.labels, place) - encoding.labels.begin();
      cells[place] = index.find(keys[label]);
    }
    if (!cells[place] || taken[*cells[place]]) {
      reject(
          "{} lacks the column {}, which the training data has. Add or rename it. The file has {}.",
          file, shown(column.name), list_columns(layout.names));
    }
    taken[*cells[place]] = true;
  }
  return cells;
}

bool is_plain(const TableEncoding& encoding) {
  return std::ranges::all_of(encoding.columns, [](const Column& column) {
    return column.categories.empty() && column.offset == 0 &&
           (column.scale == 1 || column.scale == pixel_scale);
  });
}

std::vector<Target> targets_of(const TableEncoding& encoding) {
  std::vector<Target> targets;
  if (encoding.targets == Targets::classes) return targets;
  for (const std::size_t label : encoding.labels) {
    const Column& column = encoding.columns[label];
    targets.push_back({column.name, column.offset, column.scale});
  }
  return targets;
}

std::string key_of(const TableEncoding& encoding, std::size_t column) {
  const std::string& name = encoding.columns[column].name;
  const bool can_be_typed = !name.empty() && name.find_first_of(",\n") == std::string::npos;
  return can_be_typed ? name : std::to_string(column);
}

std::string braced(const std::vector<std::string>& values) {
  return fmt::format("{{{:?}}}", fmt::join(values, ", "));
}

}  // namespace lockstep::data::tables
