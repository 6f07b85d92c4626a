// Which rows and cells are good, and what to tell the user of a bad one.
#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/tables/table.hpp"

namespace lockstep::data::tables {

bool RowValidator::is_filler(const Row& row, std::int64_t offset) const {
  const Layout& layout = file_.layout;
  const std::size_t extent = row.extent();
  if (extent == 0) {
    if (!layout.keeps_empty_rows || !fits(row)) return true;
    const bool is_blank = row.cells().size() == 1 && row.text().find('"') == std::string_view::npos;
    return is_blank && offset >= layout.blank_rows_end;
  }
  // A header such as 0,1,2 could be a row of data as well.
  return layout.header_line > 0 && extent == layout.names.size() &&
         std::equal(layout.names.begin(), layout.names.end(), row.cells().begin()) &&
         std::ranges::any_of(layout.names, is_word);
}

bool RowValidator::starts_with_total(const Row& row) const {
  const auto first = std::ranges::find(row.cells(), false, &std::string_view::empty);
  if (first == row.cells().end() || first->size() < 3 || first->size() > 12 ||
      first->front() < 'A') {
    return false;
  }
  const std::string word = folded(first->substr(0, first->find(':')));
  if (word != "total" && word != "totals" && word != "grand total" && word != "sum") return false;
  // Training may have had the word as a category.
  const std::size_t cell = first - row.cells().begin();
  const std::size_t column =
      std::ranges::find(file_.cells, std::optional(cell)) - file_.cells.begin();
  return column == file_.cells.size() || !encoding_.columns[column].find_category(*first);
}

bool RowValidator::fits(const Row& row) const {
  const std::size_t width = file_.layout.names.size();
  return row.flaw() == Row::Flaw::none && row.cells().size() >= width && row.extent() <= width;
}

Cell RowValidator::classify(std::size_t column, std::string_view text) const {
  const Column& rule = encoding_.columns[column];
  const Cell cell = rule.classify(text, file_.layout.notation, encoding_);
  if (cell.kind == Cell::Kind::word && rule.use == Use::label && unit_targets_) {
    if (const auto truth = parse_boolean(text)) return {Cell::Kind::number, *truth ? 1.0 : 0.0};
  }
  return cell;
}

bool RowValidator::accepts(std::size_t column, const Cell& cell) const {
  const Column& rule = encoding_.columns[column];
  if (cell.kind == Cell::Kind::missing) return rule.use == Use::input;
  if (rule.content != Content::numbers) return true;
  if (cell.kind != Cell::Kind::number) return false;
  if (rule.use == Use::input) return true;
  if (encoding_.targets == Targets::classes) return cell.value == std::trunc(cell.value);
  return !unit_targets_ || (cell.value >= 0 && cell.value <= 1);
}

std::string RowValidator::describe_error(const Row& row) const {
  if (row.flaw() != Row::Flaw::none) {
    return ": a cell has text after its closing quote.\nQuote the whole cell, and write \"\" for a "
           "quote inside it.";
  }
  if (!fits(row)) {
    const std::int64_t width = std::ssize(file_.layout.names);
    const std::string counts =
        fmt::format(": expected {}, found {}.\n", plural(width, "cell"), row.cells().size());
    if (std::ssize(row.cells()) > width)
      return counts + "Put a cell that holds the separator in quotes.";
    return counts + "Complete the row, or remove it if it is no example.";
  }
  for (std::size_t column = 0; column < file_.cells.size(); ++column) {
    if (!file_.cells[column]) continue;
    const std::string_view text = row.cells()[*file_.cells[column]];
    if (!accepts(column, classify(column, text))) return describe_error(column, text);
  }
  return {};
}

std::string RowValidator::describe_error(std::size_t column, std::string_view text) const {
  const Cell::Kind kind = classify(column, text).kind;
  const bool is_readable = kind == Cell::Kind::missing || kind == Cell::Kind::number;
  return fmt::format(
      ", column {}: {}", shown(file_.layout.names[file_.cells[column].value()]),
      is_readable ? describe_bad_label(column, text) : describe_bad_number(column, text));
}

/// Describes a label that would be good as an input: a number or a missing value.
std::string RowValidator::describe_bad_label(std::size_t column, std::string_view text) const {
  const std::string key = braced({key_of(encoding_, column)});
  const bool is_class = encoding_.targets == Targets::classes;
  const bool can_declare = is_class && !encoding_.columns[column].frozen;
  if (classify(column, text).kind == Cell::Kind::missing) {
    std::string missing = "the label is missing.\nFill it in, or remove the row.";
    if (!can_declare || text.empty()) return missing;
    return fmt::format("{} If {} is a class, give `TableOptions::category_columns = {}`.", missing,
                       shown(text), key);
  }
  if (!is_class) {
    return fmt::format(
        "`OpenOptions::unit_targets = true` needs 0 to 1, found {}.\nRescale it, or choose another "
        "loss.",
        shown(text));
  }
  const std::string found = fmt::format("expected a class, found {}.\n", shown(text));
  if (!can_declare) return found + "Fix the cell, or remove the row.";
  return found + "Give `OpenOptions::targets = Targets::values` to predict numbers, or " +
         fmt::format("`TableOptions::category_columns = {}` if they name classes.", key);
}

/// Describes a cell that is no number where one is needed.
std::string RowValidator::describe_bad_number(std::size_t column, std::string_view text) const {
  const Column& rule = encoding_.columns[column];
  const std::string as_missing = "`TableOptions::missing = " + braced({std::string(text)}) + '`';
  if (is_too_large(text)) {
    return shown(text) + " is too large, since a model's numbers end at 3.4e38.\n" +
           fmt::format("Rescale the column, or give {} if it means no value.", as_missing);
  }
  if (may_be_grouped(text)) {
    return "the mark in " + shown(text) +
           " may group thousands or begin the decimals.\nSay which mark begins the decimals: "
           "`TableOptions::decimal = '.'` or `TableOptions::decimal = ','`.";
  }
  const std::string found = fmt::format("expected a number, found {}.\nFix the cell", shown(text));
  if (const char mark = decimal_mark_of(text)) {
    return fmt::format(
        "{}, or give `TableOptions::decimal = '{}'` if the whole file is written so.", found, mark);
  }
  const bool may_be_missing = rule.use == Use::input && may_mean_missing(text);
  const std::string if_missing =
      may_be_missing ? " If the word means no value, give " + as_missing + '.' : "";
  // No option changes what training took a column for.
  if (rule.frozen) return found + '.' + if_missing;
  const std::string key = braced({key_of(encoding_, column)});
  if (rule.use == Use::input) {
    return fmt::format(
        "{0}, or leave the column out with `TableOptions::drop_columns = {1}`.\nIf the column "
        "holds categories, give `TableOptions::category_columns = {1}`.{2}",
        found, key, if_missing);
  }
  if (encoding_.targets == Targets::classes) {
    return found + ", or give `TableOptions::category_columns = " + key + "` if it is a class.";
  }
  return found + ", or give `OpenOptions::targets = Targets::classes` if the labels are classes.";
}

}  // namespace lockstep::data::tables
