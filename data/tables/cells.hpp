// What one cell holds.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::data::tables {

/// How a file writes its numbers.
struct Notation {
  /// With 0, nothing has shown it: a point is taken, but not where it might group thousands.
  char decimal = 0;
  /// Whether the user gave it. Only then is the other mark in 1,234 known to group thousands.
  bool stated = false;
};

struct Cell {
  enum class Kind : std::uint8_t {
    missing,
    number,
    /// A number that cannot be taken: inf, 1e300, an unclear 1,234, or 1,5 among decimal points.
    unusable,
    /// Much like a number, but none: $12, 5%, 3 kg, 18-24 or 2024-01-31.
    numeral,
    word,
  };

  Kind kind = Kind::missing;
  double value = 0;
};

/// `missing` holds the user's own words for no value.
Cell classify(std::string_view text, Notation notation, std::span<const std::string> missing = {});

/// The values of those words that are plainly numbers.
std::vector<double> numbers_among(std::span<const std::string> words);

bool is_word(std::string_view text);

/// Whether it is one number with a unit or a sign, such as $12 or 5%, and no range, date or time.
bool is_amount(std::string_view text);

/// Whether it is such as 2024-01-31, 2024-01, 1/31/24, 31.01.24 or 9:30, and no range such as
/// 18-24.
bool is_date_or_time(std::string_view text);

/// Whether it is a number beyond the range of a float.
bool is_too_large(std::string_view text);

/// Whether it is worth suggesting for --missing, as n/a and ? are.
bool may_mean_no_value(std::string_view text);

/// The decimal mark with which alone the text is a number, or 0.
char decimal_shown(std::string_view text);

/// Whether it has the form of 1,234 or 1.234.
bool may_be_grouped(std::string_view text);

/// A cell as the name of a class or category. 2.0 is named 2, since one gap in a column of whole
/// numbers makes pandas write them so.
std::string_view name_of(std::string_view text, const Cell& cell, std::array<char, 24>& scratch);

enum class LetterCase : std::uint8_t { kept, folded };

/// Holds the normal form of a text of up to 255 characters.
using NormalScratch = std::array<std::int32_t, 256>;

/// Unicode's NFKC without invisible characters, so that texts which look the same are equal. A text
/// that is too long for the scratch space, or is not UTF-8, stays as it is.
std::string_view normal_form(std::string_view text, LetterCase letters, NormalScratch& scratch);

/// A column's name as it is compared: normal, without letter case, and with _ and - as spaces.
std::string folded(std::string_view name);

/// Whether a column's name is such as Id, row_id, PassengerId or No.
bool is_named_as_id(const std::string& name);

/// In quotes, on one line and not too long, for messages.
std::string shown(std::string_view text);

/// As a shell takes it for one word, for advice.
std::string typed(std::string_view text);

}  // namespace lockstep::data::tables
