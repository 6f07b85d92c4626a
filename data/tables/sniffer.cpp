// Infers a file's separator, decimal mark and header from its first rows, as Python's csv.Sniffer
// does. Unlike that, it refuses a file whose rows allow two readings.
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/tables/csv.hpp"
#include "io/input_file.hpp"

namespace lockstep::data::tables {
namespace {

constexpr std::size_t head_rows = 1000;
constexpr std::size_t least_head_rows = 4;
constexpr std::int64_t head_bytes = 256 << 10;
constexpr std::size_t most_title_rows = 50;
/// Fewer cells may run 1, 2, 3 by chance.
constexpr std::size_t least_counted_rows = 10;
constexpr std::string_view separators = ",;\t|";

struct HeadRow {
  RowStart start;
  RowStart end;
  std::vector<std::string> cells;
  /// The count of cells up to the last that is not empty.
  std::size_t extent = 0;
  bool flawed = false;
  bool starts_with_quote = false;
};

/// A file's first rows that are not empty, as one separator splits them.
struct Head {
  char separator = ',';
  std::vector<HeadRow> rows;
  /// The commonest count of cells, and how many rows have it.
  std::size_t width = 0;
  std::size_t regular = 0;
  /// Those rows' greatest extent. Separators at the end of a line make no column.
  std::size_t extent = 0;
  /// The syntax error at which reading stopped, if any.
  std::string error;
};

bool is_number(std::string_view text) {
  return classify(text, {'.', true}).kind == Cell::Kind::number || decimal_mark_of(text) == ',';
}

/// Reads the first rows from the line `first_line` on.
Head read_head(const Bytes& bytes, RowStart place, char separator, std::int64_t first_line) {
  Head head{.separator = separator};
  RowReader reader(bytes, place.offset, separator);
  std::map<std::size_t, std::size_t> counts;
  try {
    while (
        head.rows.size() < least_head_rows ||
        (head.rows.size() < head_rows && place.offset - head.rows[0].start.offset < head_bytes)) {
      const Row* const row = reader.next();
      if (row == nullptr) break;
      const RowStart start = std::exchange(place, {reader.offset(), place.line + row->lines()});
      if (row->extent() == 0 || start.line < first_line) continue;
      HeadRow& added = head.rows.emplace_back(HeadRow{start, place});
      added.cells.assign(row->cells().begin(), row->cells().end());
      added.extent = row->extent();
      added.flawed = row->flaw() != Row::Flaw::none;
      added.starts_with_quote = row->text().substr(row->mark_bytes()).starts_with('"');
      // Of equally common counts the later wins, since titles come first.
      const std::size_t width = row->cells().size();
      if (!added.flawed && ++counts[width] >= head.regular) {
        std::tie(head.width, head.regular) = std::pair(width, counts[width]);
      }
    }
  } catch (const InputError& error) {
    head.error = fmt::format("line {}: {}", place.line, error.what());
  }
  for (const HeadRow& row : head.rows) {
    if (row.cells.size() == head.width) head.extent = std::max(head.extent, row.extent);
  }
  return head;
}

/// Scores a separator, higher for a likelier one. Both , and ; split "1,5;2,5" evenly, but the
/// wrong one leaves the other in cells that are no numbers.
std::tuple<bool, std::int64_t, std::size_t> score(const Head& head) {
  if (head.width < 2) return {false, std::numeric_limits<std::int64_t>::min(), 0};
  const auto is_unsplit = [](const std::string& cell) {
    return cell.find_first_of(separators) != std::string::npos && !is_number(cell);
  };
  double unsplit = 0;
  for (const HeadRow& row : head.rows) {
    if (row.cells.size() != head.width) continue;
    unsplit += static_cast<double>(std::ranges::count_if(row.cells, is_unsplit));
  }
  return {2 * head.regular > head.rows.size(),
          -std::llround(unsplit / static_cast<double>(head.regular)), head.regular};
}

Head choose_separator(const std::string& name, const Bytes& bytes, RowStart start,
                      const LayoutHints& hints, std::int64_t first_line) {
  const char usual = hints.usual_separator;
  Head best = read_head(bytes, start, usual, first_line);
  char rival = 0;
  for (const char separator : separators) {
    if (separator == usual) continue;
    Head other = read_head(bytes, start, separator, first_line);
    if (other.width < 2) continue;
    const auto [theirs, ours] = std::pair(score(other), score(best));
    if (theirs == ours) rival = separator;
    if (theirs <= ours) continue;
    best = std::move(other);
    rival = 0;
  }
  if (rival != 0) {
    reject(
        "{}: both {} and {} split its rows evenly. Say which is meant with "
        "`TableOptions::separator`.",
        name, shown({&best.separator, 1}), shown({&rival, 1}));
  }
  // Spaces are common within cells, so they separate only where nothing else can.
  if (best.width <= 1 && best.error.empty() && hints.has_several_columns) {
    Head spaced = read_head(bytes, start, ' ', first_line);
    if (spaced.width > 1 && 2 * spaced.regular > spaced.rows.size()) return spaced;
  }
  return best;
}

/// Whether the first row is a header without a cell above the rows' names, as R's write.table
/// leaves it. One that lacks another name, or has unquoted decimal commas below it, must not pass.
bool omits_row_names(const Head& head) {
  if (head.rows.size() < 2) return false;
  const HeadRow& header = head.rows.front();
  if (head.width < 3 || header.cells.size() + 1 != head.width ||
      !std::ranges::all_of(header.cells, is_word)) {
    return false;
  }
  std::set<std::string_view> names;
  bool are_quoted = true;
  bool are_whole = true;
  bool count_up = true;
  for (const HeadRow& row : std::span(head.rows).subspan(1)) {
    const std::string& name = row.cells.front();
    if (!names.insert(name).second) return false;
    are_quoted = are_quoted && row.starts_with_quote;
    are_whole = are_whole && name.find_first_not_of("0123456789") == std::string::npos;
    count_up = count_up && name == std::to_string(names.size());
  }
  if (is_named_as_id(header.cells.front()) && count_up && !are_quoted) return false;
  return (header.starts_with_quote && (are_quoted || are_whole)) ||
         (count_up && names.size() >= least_counted_rows);
}

/// Titles and remarks fill few cells, though a spreadsheet pads them to the table's width.
bool is_title(const HeadRow& row, const Head& head) {
  const std::size_t filled = row.cells.size() - std::ranges::count(row.cells, "");
  if (row.cells.size() < head.extent || row.extent > head.width) return true;
  return row.cells.front().empty() ? filled == 1 && head.extent > 2 : 2 * filled <= head.extent;
}

/// Whether a row is the header, going by the rows below it. Empty if the signs disagree.
std::optional<bool> is_header(std::span<const HeadRow> rows, std::span<const std::string> missing,
                              bool usually) {
  const std::vector<std::string>& first = rows.front().cells;
  bool like_header = false;
  bool like_data = false;
  bool recurs = false;
  // Whether a word above numbers is a name, and no mark for a missing value as ? or a repeat is.
  bool has_name = false;
  // pandas names columns 0, 1, 2 and so on.
  std::size_t counted = 0;
  for (std::size_t column = 0; column < first.size(); ++column) {
    const std::string& cell = first[column];
    if (classify(cell, {}, missing).kind == Cell::Kind::missing) continue;
    std::int64_t numbers = 0;
    bool recurs_here = false;
    for (const HeadRow& row : rows.subspan(1)) {
      if (column >= row.cells.size()) continue;
      numbers += is_word(row.cells[column]) ? -1 : is_number(row.cells[column]) ? 1 : 0;
      recurs_here = recurs_here || row.cells[column] == cell;
    }
    if (cell == std::to_string(counted)) ++counted;
    like_data = like_data || is_number(cell);
    recurs = recurs || recurs_here;
    if (!is_word(cell) || numbers <= 0) continue;
    like_header = true;
    has_name = has_name || (!recurs_here && cell != "?");
  }
  if (!like_data) return like_header || (!recurs && usually);
  if (has_name || (counted >= 3 && counted + 2 >= first.size())) return std::nullopt;
  return false;
}

/// The row among the first that has the most known names, if one has enough.
std::optional<std::size_t> find_known_header(const Head& head, std::span<const std::string> names) {
  std::set<std::string> known;
  for (const std::string& column : names) {
    if (!column.empty() && !is_number(column)) known.insert(folded(column));
  }
  const auto is_known = [&](const std::string& cell) { return known.contains(folded(cell)); };
  std::optional<std::size_t> best;
  std::size_t most = 0;
  for (std::size_t index = 0; index < std::min(head.rows.size(), most_title_rows); ++index) {
    const HeadRow& row = head.rows[index];
    if (is_title(row, head)) continue;
    const std::size_t matches = std::ranges::count_if(row.cells, is_known);
    const auto numbers = std::ranges::count_if(row.cells, is_number);
    // Below a header, only a second one may be better: a row of data may hold a name by chance.
    if (best && (numbers > 0 || matches < known.size())) break;
    if (matches > std::max(most, numbers > 0 ? known.size() / 2 : 0)) {
      std::tie(best, most) = std::pair(index, matches);
    } else if (numbers > 1) {
      break;
    }
  }
  return best;
}

/// The index of the header and true or, without a header, that of the first row and false.
std::pair<std::size_t, bool> find_start(const std::string& name, const Head& head,
                                        const TableOptions& options, const LayoutHints& hints) {
  const std::span<const HeadRow> rows = head.rows;
  const std::size_t candidates = std::min(rows.size(), most_title_rows);
  if (const auto known = find_known_header(head, hints.names)) return {*known, true};

  std::size_t first = 0;
  while (first < candidates && is_title(rows[first], head)) ++first;
  if (first == candidates) first = 0;
  const std::optional<bool> header =
      is_header(rows.subspan(first), options.missing, hints.has_header);
  // Above data, only a lone text is surely a title and no row with gaps.
  const bool all_titles = std::ranges::all_of(rows.first(first), [&](const HeadRow& row) {
    const bool may_be_question = hints.keeps_empty_rows && row.cells.size() == head.width;
    return row.cells.front().starts_with('#') ||
           (row.extent == 1 && !is_number(row.cells.front()) && !may_be_question);
  });
  if (header && (*header || all_titles)) return {first, *header};
  // Several words right above the data are a header of the wrong width, which `names_in` reports.
  if (header && rows[first - 1].extent > 1 && std::ranges::all_of(rows[first - 1].cells, is_word)) {
    return {first - 1, true};
  }
  const std::int64_t line = rows[header ? 0 : first].start.line;
  reject(
      "{}, line {}: this may be the header or a row of data. Give `TableOptions::header = {}` if "
      "it names the columns, another line's number if that does, or `TableOptions::header = 0`.",
      name, line, line);
}

std::vector<std::string> names_in(const std::string& name, std::span<const HeadRow> rows,
                                  const Head& head) {
  const HeadRow& header = rows.front();
  const std::string place = fmt::format("{}, line {}", name, header.start.line);
  const std::size_t used = std::max(header.extent, head.extent);
  if (header.cells.size() < used || (header.extent > head.width && rows.size() > 1) ||
      header.flawed) {
    reject(
        "{}: the header has {}, but the rows below have {}. Name every column, put cells that hold "
        "the separator in quotes, or check `TableOptions::separator` and `TableOptions::header`.{}",
        place, plural(std::ssize(header.cells), "cell"), head.width,
        header.cells.size() + 1 == head.width
            ? " If the first column names the rows, put a separator in front of the header."
            : "");
  }
  std::vector<std::string> names = header.cells;
  names.resize(used);
  // As numpy.savetxt writes a header.
  if (names.front().starts_with("# ")) names.front().erase(0, 2);
  std::set<std::string_view> seen;
  for (const std::string& column : names) {
    if (!column.empty() && !seen.insert(column).second) {
      reject(
          "{}: two columns are named {}. Rename one, or give `TableOptions::header = 0` if this is "
          "data.",
          place, shown(column));
    }
  }
  return names;
}

Notation find_notation(std::span<const HeadRow> rows, char separator, char trained) {
  std::map<char, std::int64_t> votes;
  for (const HeadRow& row : rows) {
    for (const std::string& cell : row.cells) ++votes[decimal_mark_of(cell)];
  }
  const char mark = votes[','] > votes['.'] ? ',' : votes['.'] > 0 ? '.' : '\0';
  if (trained != 0 && (mark == 0 || mark == trained)) return {trained, true};
  return {mark == 0 && separator == ',' ? '.' : mark};
}

/// Where the table starts, after the line "sep=;" that Excel obeys.
RowStart skip_preamble(const std::string& name, const Bytes& bytes, char& separator) {
  std::string buffer(std::min<std::int64_t>(bytes.size, 32), '\0');
  bytes.read(0, buffer);
  if (buffer.empty()) return {};
  io::naming(name, [&] {
    if (buffer.starts_with("PK\3\4")) reject("this is a workbook or an archive. Save it as CSV.");
    const io::InputFile file(std::as_bytes(std::span(buffer)));
    if (file.has_long_signature()) file.reject_kind("a table");
  });
  Row first;
  first.parse(buffer, ',');
  const std::string_view text = std::string_view(buffer).substr(first.mark_bytes());
  RowStart start{.offset = std::ssize(buffer) - std::ssize(text)};
  if (text.starts_with("sep=") && text.find_first_of("\r\n") == 5 &&
      separators.find(text[4]) != std::string_view::npos) {
    if (separator == 0) separator = text[4];
    start = {start.offset + (text.substr(5).starts_with("\r\n") ? 7 : 6), 2};
  }
  return start;
}

/// Blank lines are no rows at the file's end, where editors leave them, nor where every line ends
/// in CR CR LF, as Python's csv module may write on Windows.
std::int64_t find_blank_rows_end(const Bytes& bytes) {
  std::string tail(std::min(bytes.size, head_bytes), '\0');
  const std::int64_t offset = bytes.size - std::ssize(tail);
  bytes.read(offset, tail);
  if (tail.ends_with("\r\r\n")) return 0;
  return offset + static_cast<std::int64_t>(tail.find_last_not_of(" \t\r\n") + 1);
}

}  // namespace

Layout sniff_layout(const std::string& name, const Bytes& bytes, const TableOptions& options,
                    const LayoutHints& hints) {
  char separator = options.separator;
  const RowStart top = skip_preamble(name, bytes, separator);
  const std::int64_t stated = options.header.value_or(0);
  Head head = separator != 0 ? read_head(bytes, top, separator, stated)
                             : choose_separator(name, bytes, top, hints, stated);
  if (!head.error.empty()) reject("{}, {}", name, head.error);
  if (stated > 0 && bytes.size > 0 && (head.rows.empty() || head.rows[0].start.line != stated)) {
    reject("{}: `TableOptions::header` is {}, but no row starts on that line.", name, stated);
  }
  if (head.rows.empty()) return {.start = {bytes.size}};
  if (options.header != 0 && omits_row_names(head)) {
    HeadRow& header = head.rows.front();
    header.cells.emplace(header.cells.begin());
    ++header.extent;
  }

  const auto [first, has_header] = options.header ? std::pair<std::size_t, bool>(0, stated > 0)
                                                  : find_start(name, head, options, hints);
  const std::span<const HeadRow> rows = std::span(head.rows).subspan(first);
  Layout layout{.separator = head.separator,
                .notation = {options.decimal, options.decimal != 0},
                .header_line = has_header ? rows.front().start.line : 0,
                .has_title = first > 0,
                .start = has_header ? rows.front().end : rows.front().start,
                .keeps_empty_rows = hints.keeps_empty_rows};
  if (layout.keeps_empty_rows && !has_header && first == 0) layout.start = top;
  if (options.decimal == 0) {
    layout.notation =
        find_notation(rows.subspan(has_header ? 1 : 0), head.separator, hints.decimal);
  }
  if (has_header) {
    layout.names = names_in(name, rows, head);
  } else {
    for (std::size_t column = 0; column < std::max<std::size_t>(head.width, 1); ++column) {
      layout.names.push_back(std::to_string(column));
    }
  }
  if (layout.keeps_empty_rows && layout.names.size() == 1) {
    layout.blank_rows_end = find_blank_rows_end(bytes);
  }
  return layout;
}

}  // namespace lockstep::data::tables
