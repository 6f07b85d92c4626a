#include "data/tables/csv.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::data::tables {
namespace {

constexpr std::size_t block_bytes = 64U << 10U;
constexpr std::string_view no_break_space = "\xC2\xA0";

bool is_blank(char letter) {
  return letter == ' ' || letter == '\t';
}

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && (is_blank(text.front()) || text.starts_with(no_break_space))) {
    text.remove_prefix(is_blank(text.front()) ? 1 : no_break_space.size());
  }
  while (!text.empty() && (is_blank(text.back()) || text.ends_with(no_break_space))) {
    text.remove_suffix(is_blank(text.back()) ? 1 : no_break_space.size());
  }
  return text;
}

bool separates(char letter, char separator) {
  return letter == separator || (separator == ' ' && letter == '\t');
}

void skip_blanks(std::string_view& rest, char separator) {
  while (!rest.empty() && is_blank(rest.front()) &&
         (rest.front() != separator || separator == ' ')) {
    rest.remove_prefix(1);
  }
}

std::string_view take_plain(std::string_view& rest, char separator) {
  std::size_t end = 0;
  while (end < rest.size() && !separates(rest[end], separator) && rest[end] != '\n' &&
         rest[end] != '\r') {
    ++end;
  }
  const std::string_view cell = rest.substr(0, end);
  rest.remove_prefix(end);
  return trimmed(cell);
}

}  // namespace

void Row::parse(std::string_view text, char separator, Quoted quoted) {
  cells_.clear();
  unquoted_.clear();
  lines_ = 1;
  flaw_ = Flaw::none;
  // Where files were concatenated, any row may start with a byte-order mark.
  std::string_view rest = io::without_mark(text);
  mark_bytes_ = text.size() - rest.size();
  while (true) {
    skip_blanks(rest, separator);
    if (rest.starts_with('"')) {
      cells_.push_back(take_quoted(rest, quoted));
      if (!take_plain(rest, separator).empty()) flaw_ = Flaw::text_after_quote;
    } else {
      cells_.push_back(take_plain(rest, separator));
    }
    if (rest.empty() || !separates(rest.front(), separator)) break;
    if (cells_.size() == most_columns) {
      flaw_ = Flaw::too_many_cells;
      break;
    }
    rest.remove_prefix(1);
  }
  if (separator == ' ' && cells_.size() > 1 && cells_.back().empty()) cells_.pop_back();
  if (rest.starts_with('\r')) rest.remove_prefix(1);
  if (rest.starts_with('\n')) rest.remove_prefix(1);
  text_ = text.substr(0, text.size() - rest.size());
}

std::string_view Row::take_quoted(std::string_view& rest, Quoted quoted) {
  // Cells point into `unquoted_`, so it must not move later in the row.
  if (unquoted_.empty() && unquoted_.capacity() < rest.size()) unquoted_.reserve(rest.size());
  std::size_t end = rest.find('"', 1);
  while (end != std::string_view::npos && rest.substr(end).starts_with("\"\"")) {
    end = rest.find('"', end + 2);
  }
  if (end == std::string_view::npos) {
    flaw_ = Flaw::open_quote;
    rest.remove_prefix(rest.size());
    return {};
  }
  const std::string_view cell = rest.substr(1, end - 1);
  rest.remove_prefix(end + 1);
  lines_ += count_lines(cell);
  const bool tidies = quoted == Quoted::tidied;
  if (cell.find_first_of("\"\r") == std::string_view::npos) return tidies ? trimmed(cell) : cell;
  const std::size_t first = unquoted_.size();
  for (std::size_t i = 0; i < cell.size(); ++i) {
    if (cell[i] == '"' || (tidies && cell.substr(i).starts_with("\r\n"))) ++i;
    unquoted_ += tidies && cell[i] == '\r' ? '\n' : cell[i];
  }
  const std::string_view unquoted = std::string_view(unquoted_).substr(first);
  return tidies ? trimmed(unquoted) : unquoted;
}

std::size_t Row::extent() const {
  std::size_t count = cells_.size();
  while (count > 0 && cells_[count - 1].empty()) --count;
  return count;
}

std::int64_t count_lines(std::string_view text) {
  std::int64_t lines = 0;
  char before = 0;
  for (const char letter : text) {
    if (letter == '\r' || (letter == '\n' && before != '\r')) ++lines;
    before = letter;
  }
  return lines;
}

bool RowReader::read_more() {
  const std::int64_t end = start_ + std::ssize(buffer_);
  if (end >= bytes_.size) return false;
  buffer_.erase(0, offset_ - start_);
  start_ = offset_;
  const std::size_t kept = buffer_.size();
  const std::size_t wanted = std::max(block_bytes, std::min(kept, most_row_bytes / 4));
  buffer_.resize(kept + std::min(wanted, static_cast<std::size_t>(bytes_.size - end)));
  bytes_.read(end, std::span(buffer_).subspan(kept));
  return true;
}

const Row* RowReader::next() {
  // A row that fills the buffer may go on, if only by the LF of a CRLF.
  do {
    row_.parse(buffered(), separator_);
  } while (row_.text().size() == buffered().size() && row_.text().size() <= most_row_bytes &&
           read_more());
  if (row_.text().empty()) return nullptr;
  try {
    check_row();
  } catch (const io::BadText& error) {
    reject("{}", error.cause());
  }
  offset_ += std::ssize(row_.text());
  return &row_;
}

void RowReader::check_row() {
  decoded_.clear();
  decoder_.decode(row_.text(), decoded_);
  if (row_.flaw() == Row::Flaw::open_quote ||
      (row_.flaw() == Row::Flaw::text_after_quote && row_.lines() > 1)) {
    reject(
        "a cell opens a quote that it does not close. Close it, and write \"\" for a quote inside "
        "a quoted cell.");
  }
  if (row_.text().size() > most_row_bytes || row_.flaw() == Row::Flaw::too_many_cells) {
    reject("a row may have at most {} and {} cells. Save so wide a table as .npy.",
           format_bytes(most_row_bytes), format_count(most_columns));
  }
  decoder_.finish(decoded_);
}

void RowReader::skip_line(std::int64_t limit) {
  std::size_t end = std::string_view::npos;
  while ((end = buffered().find_first_of("\r\n")) == std::string_view::npos) {
    offset_ += std::ssize(buffered());
    if (offset_ >= limit || !read_more()) return;
  }
  offset_ += static_cast<std::int64_t>(end);
  if (buffered().size() == 1) read_more();
  offset_ += buffered().starts_with("\r\n") ? 2 : 1;
}

}  // namespace lockstep::data::tables
