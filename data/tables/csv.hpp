// Splits text into rows and cells, as RFC 4180 does. Besides, a line may end in LF, CRLF or CR, the
// spaces around a cell do not count, and a quote inside an unquoted cell is a letter like any
// other.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/text.hpp"

namespace lockstep::data::tables {

/// The limits of a row, the header included.
constexpr std::size_t most_row_bytes = 16U << 20U;
constexpr std::size_t most_columns = 200'000;

/// One row. It is used again for the next, so that parsing soon allocates nothing.
class Row {
 public:
  enum class Flaw : std::uint8_t { none, text_after_quote, open_quote, too_many_cells };
  /// What a cell in quotes becomes. Tidying takes off its outer spaces and ends its lines in LF.
  enum class Quoted : std::uint8_t { tidied, verbatim };

  /// Parses the first row of `text`, which it borrows. Runs of spaces count as one separator.
  void parse(std::string_view text, char separator, Quoted quoted = Quoted::tidied);

  const std::vector<std::string_view>& cells() const { return cells_; }
  /// All its bytes, with the line's end.
  std::string_view text() const { return text_; }
  /// Those of them that are a byte-order mark.
  std::size_t mark_bytes() const { return mark_bytes_; }
  /// More than 1 where quotes hold line breaks.
  std::int64_t lines() const { return lines_; }
  Flaw flaw() const { return flaw_; }
  /// The cells up to the last that is not empty.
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

/// The line ends in a text.
std::int64_t count_lines(std::string_view text);

/// A file's bytes, wherever they are. Several threads may read at once.
struct Bytes {
  std::int64_t size = 0;
  std::function<void(std::int64_t offset, std::span<char> to)> read;
  /// Says that these bytes will soon be read. It may be empty.
  std::function<void(std::int64_t offset, std::int64_t count)> will_read;
};

/// Reads rows one after another.
class RowReader {
 public:
  RowReader(const Bytes& bytes, std::int64_t offset, char separator)
      : bytes_(bytes), offset_(offset), buffer_offset_(offset), separator_(separator) {}

  /// Null at the end. It throws InputError, with the cause alone, if the row is not UTF-8 or its
  /// end is in doubt.
  const Row* next();
  /// Goes past the next line's end, whether or not that is within quotes, but not far past `limit`.
  void skip_line(std::int64_t limit);
  /// Of the next row.
  std::int64_t offset() const { return offset_; }

 private:
  std::string_view buffered() const;
  /// False at the file's end.
  bool read_more();
  void check_row();

  const Bytes& bytes_;
  std::int64_t offset_;
  std::int64_t buffer_offset_;
  char separator_;
  std::string buffer_;
  Row row_;
  /// Rows are used in place. They are decoded only to learn that they are text.
  io::TextDecoder decoder_{""};
  std::string decoded_;
};

}  // namespace lockstep::data::tables
