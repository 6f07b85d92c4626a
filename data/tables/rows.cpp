#include "data/tables/rows.hpp"

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::data::tables {

bool RowRules::is_filler(const Row& row) const {
  const std::size_t extent = row.extent();
  if (extent == 0) return true;
  const std::vector<std::string>& names = file_.layout.names;
  if (file_.layout.header_line == 0 || extent != names.size()) return false;
  std::string_view first = row.cells().front();
  if (first.starts_with(byte_order_mark)) first.remove_prefix(byte_order_mark.size());
  // A header such as 0,1,2 could be a row of data as well.
  return first == names.front() &&
         std::equal(names.begin() + 1, names.end(), row.cells().begin() + 1) &&
         std::ranges::any_of(names, [](const std::string& name) {
           return tables::classify(name, {}).kind == Cell::Kind::word;
         });
}

bool RowRules::fits(const Row& row) const {
  const std::size_t width = file_.layout.names.size();
  return row.flaw() == Row::Flaw::none && row.cells().size() >= width && row.extent() <= width;
}

Cell RowRules::classify(std::size_t column, std::string_view text) const {
  return encoding_.columns[column].classify(text, file_.layout.notation, encoding_.missing);
}

bool RowRules::accepts(std::size_t column, const Cell& cell) const {
  const Column& rule = encoding_.columns[column];
  if (cell.kind == Cell::Kind::missing) return rule.use == Use::input;
  if (rule.content != Content::numbers) return true;
  if (cell.kind != Cell::Kind::number) return false;
  if (rule.use == Use::input) return true;
  if (encoding_.targets == Targets::classes) return cell.value == std::trunc(cell.value);
  return !unit_targets_ || (cell.value >= 0 && cell.value <= 1);
}

std::string RowRules::complaint(const Row& row) const {
  if (row.flaw() != Row::Flaw::none) {
    return ": a cell has text after its closing quote.\nQuote the whole cell, and write \"\" for a "
           "quote inside it.";
  }
  if (!fits(row)) {
    const std::size_t width = file_.layout.names.size();
    return fmt::format(": expected {}, found {}.\n{}",
                       plural(static_cast<std::int64_t>(width), "cell"), row.cells().size(),
                       row.cells().size() > width
                           ? "Put a cell that holds the separator in quotes."
                           : "Complete the row, or remove it if it is no example.");
  }
  for (std::size_t column = 0; column < file_.cells.size(); ++column) {
    if (!file_.cells[column]) continue;
    const std::string_view text = row.cells()[*file_.cells[column]];
    if (accepts(column, classify(column, text))) continue;
    return fmt::format(", column {}: {}", shown(file_.layout.names[*file_.cells[column]]),
                       complaint(column, text));
  }
  return ": the row has changed since the file was opened.\nDo not change it during a run.";
}

std::string RowRules::complaint(std::size_t column, std::string_view text) const {
  const Cell cell = classify(column, text);
  const std::string key = key_of(encoding_, column);
  const bool is_label = encoding_.columns[column].use == Use::label;
  const bool is_class = is_label && encoding_.targets == Targets::classes;
  if (cell.kind == Cell::Kind::missing) {
    return fmt::format(
        "the label is missing.\nFill it in, or remove the row.{}",
        is_class && !text.empty()
            ? fmt::format(" If {} is a class, give --category-columns {}.", shown(text), key)
            : "");
  }
  if (cell.kind == Cell::Kind::number && is_class) {
    return fmt::format(
        "expected a class, found {}.\nGive --loss mse to predict numbers, or --category-columns {} "
        "if they name classes.",
        shown(text), key);
  }
  if (cell.kind == Cell::Kind::number) {
    return fmt::format("--loss bce needs 0 to 1, found {}.\nRescale it, or choose another loss.",
                       shown(text));
  }
  if (may_be_grouped(text)) {
    return fmt::format(
        "the mark in {} may group thousands or begin the decimals.\nSay which mark begins the "
        "decimals: --decimal point or --decimal comma.",
        shown(text));
  }
  const std::string found = fmt::format("expected a number, found {}.\nFix the cell", shown(text));
  if (const char mark = decimal_shown(text)) {
    return fmt::format("{}, or give --decimal {} if the whole file is written so.", found,
                       mark == ',' ? "comma" : "point");
  }
  if (is_class)
    return fmt::format("{}, or give --category-columns {} if it is a class.", found, key);
  if (is_label) return found + ", or give --loss cross-entropy if the labels are classes.";
  return fmt::format(
      "{}, or leave the column out with --drop-columns {}.\nIf the column holds categories, give "
      "--category-columns {}.{}",
      found, key, key,
      cell.kind == Cell::Kind::word && text.size() < 20 && text.find(',') == std::string_view::npos
          ? fmt::format(" If the word means no value, give --missing {}.", typed(text))
          : "");
}

}  // namespace lockstep::data::tables
