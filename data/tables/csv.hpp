// The syntax of CSV files. Rows and cells are those of RFC 4180, except that a line may end in LF,
// CRLF or CR, cells are trimmed, and a quote inside an unquoted cell is an ordinary letter.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/core/range.hpp>
#include <lockstep/data/tables.hpp>

#include "data/tables/cells.hpp"
#include "io/text.hpp"

namespace lockstep::data::tables {

/// The limits of a row, the header included.
constexpr std::size_t most_row_bytes = 16U << 20U;
constexpr std::size_t most_columns = 200'000;

/// One parsed row. It is reused for the next, so that parsing soon allocates nothing.
class Row {
 public:
  enum class Flaw : std::uint8_t { none, text_after_quote, open_quote, too_many_cells };
  /// What a cell in quotes becomes. Tidying trims it and ends its lines in LF.
  enum class Quoted : std::uint8_t { tidied, verbatim };

  /// Parses the first row of `text`, which it borrows. Runs of spaces count as one separator.
  void parse(std::string_view text, char separator, Quoted quoted = Quoted::tidied);

  const std::vector<std::string_view>& cells() const { return cells_; }
  /// All bytes of the row, with the line's end.
  std::string_view text() const { return text_; }
  /// The length of the byte-order mark at the start of `text`, or 0.
  std::size_t mark_bytes() const { return mark_bytes_; }
  /// The count of lines, which is above 1 where quotes hold line breaks.
  std::int64_t lines() const { return lines_; }
  Flaw flaw() const { return flaw_; }
  /// The count of cells up to the last that is not empty.
  std::size_t extent() const;

 private:
  std::string_view take_quoted(std::string_view& rest, Quoted quoted);

  std::vector<std::string_view> cells_;
  /// Holds the cells that had doubled quotes.
  std::string unquoted_;
  std::string_view text_;
  std::size_t mark_bytes_ = 0;
  std::int64_t lines_ = 0;
  Flaw flaw_ = Flaw::none;
};

/// Counts the line ends in a text.
std::int64_t count_lines(std::string_view text);

/// A file's bytes, wherever they are. Several threads may read at once.
struct Bytes {
  std::int64_t size = 0;
  std::function<void(std::int64_t offset, std::span<char> to)> read;
  /// Says that these bytes will soon be read.
  std::function<void(Range bytes)> will_read;
  /// Whether a read is slow to start, so that each should be announced.
  bool announce = false;
};

/// Reads rows one after another.
class RowReader {
 public:
  RowReader(const Bytes& bytes, std::int64_t offset, char separator)
      : bytes_(bytes), offset_(offset), start_(offset), separator_(separator) {}

  /// The next row, or null at the end. It throws InputError, without the file's name, if the row is
  /// not UTF-8 or a quote is not closed.
  const Row* next();
  /// Goes past the next line's end, whether or not that is within quotes, but not far past `limit`.
  void skip_line(std::int64_t limit);
  /// Where the next row starts.
  std::int64_t offset() const { return offset_; }

 private:
  std::string_view buffered() const { return std::string_view(buffer_).substr(offset_ - start_); }
  /// Returns false at the file's end.
  bool read_more();
  void check_row();

  const Bytes& bytes_;
  std::int64_t offset_;
  /// The offset of `buffer_` in the file.
  std::int64_t start_;
  char separator_;
  std::string buffer_;
  Row row_;
  /// Rows are used in place. They are decoded only to check that they are UTF-8.
  io::TextDecoder decoder_{""};
  std::string decoded_;
};

/// Where a row starts in its file.
struct RowStart {
  std::int64_t offset = 0;
  std::int64_t line = 1;
};

/// What the first rows of a file tell about all of it: its dialect and its header.
struct Layout {
  char separator = ',';
  Notation notation;
  /// 0 without a header.
  std::int64_t header_line = 0;
  /// Whether text above the table was skipped.
  bool has_title = false;
  /// Where the first row of data starts.
  RowStart start;
  /// Whether a row of empty cells is an example.
  bool keeps_empty_rows = false;
  /// In a table of one column, a blank line before this offset is such a row too.
  std::int64_t blank_rows_end = 0;
  /// The columns' names or, without a header, their indices. Empty if the file has no rows.
  std::vector<std::string> names;
};

/// What is known of a file's layout before it is read.
struct LayoutHints {
  char usual_separator = ',';
  /// A row with these names is the header.
  std::vector<std::string> names;
  /// What to assume where the rows themselves give no sign.
  bool has_header = true;
  /// Whether one column cannot be the whole table.
  bool has_several_columns = false;
  /// Whether empty rows count. They do in prediction, so that outputs line up with the rows.
  bool keeps_empty_rows = false;
  /// The decimal mark that the user gave for training. It holds unless the file shows the other.
  char decimal = 0;
};

/// Infers a file's layout. If that is ambiguous, it throws an InputError that names the option.
Layout sniff_layout(const std::string& name, const Bytes& bytes, const TableOptions& options,
                    const LayoutHints& hints);

}  // namespace lockstep::data::tables
