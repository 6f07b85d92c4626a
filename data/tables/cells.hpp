// What one cell holds: a number, a missing value or a text, and when two texts mean the same.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::data::tables {

/// How a file writes its numbers.
struct Notation {
  /// The decimal mark. 0 if it is unknown: then a point is accepted, except in 1.234 and its like.
  char decimal = 0;
  /// Whether the user gave the mark. Only then is the other mark in 1,234 known to group thousands.
  bool stated = false;
};

struct Cell {
  enum class Kind : std::uint8_t {
    missing,
    number,
    /// A number that cannot be used: inf, 1e300, an ambiguous 1,234, or 1,5 among decimal points.
    unusable,
    /// A text that resembles a number: $12, 5%, 3 kg, 18-24 or 2024-01-31.
    numeral,
    word,
  };

  Kind kind = Kind::missing;
  double value = 0;
};

/// Parses a cell. `missing` holds the user's own words for a missing value.
Cell classify(std::string_view text, Notation notation, std::span<const std::string> missing = {});

/// The values of those words that are plainly numbers.
std::vector<double> numbers_among(std::span<const std::string> words);

bool is_word(std::string_view text);

/// Whether the text is one number with a unit, such as $12 or 5%, and no range, date or time.
bool is_amount(std::string_view text);

/// Whether the text is like 2024-01-31, 2024-01, 1/31/24, 31.01.24 or 9:30, and no range (18-24).
bool is_date_or_time(std::string_view text);

/// Whether the text is a number beyond the range of a float.
bool is_too_large(std::string_view text);

/// Whether the text is worth suggesting for `TableOptions::missing`, as n/a and ? are.
bool may_mean_missing(std::string_view text);

/// The decimal mark that makes the text a number, or 0 if both marks do, or neither.
char decimal_mark_of(std::string_view text);

/// Whether the text has the form of 1,234 or 1.234.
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

/// The text for a message: in quotes, on one line and not too long.
std::string shown(std::string_view text);

/// The boolean that true, false, yes, no or one of their initials stands for, in any letter case.
std::optional<bool> parse_boolean(std::string_view text);

/// Looks up a category or class whatever its Unicode form, and whether it is in lower, UPPER or
/// Title case. The case does count in codes: names of one or two letters other than booleans, names
/// with digits or signs, and all names where some differ as AaBb and AABB do.
class CategoryIndex {
 public:
  CategoryIndex() = default;
  explicit CategoryIndex(std::span<const std::string> names);

  /// The index of the first name that is the same word. It allocates nothing.
  std::optional<std::size_t> find(std::string_view name) const;

 private:
  std::string_view key_of(std::string_view name, NormalScratch& scratch) const;

  bool only_booleans_ = false;
  bool are_codes_ = false;
  std::map<std::string, std::size_t, std::less<>> indices_;
};

/// Whether two names differ only in how their words are joined, or by a full stop at the end.
bool differ_in_punctuation(std::string_view name, std::string_view other);

/// Whether one edit, or two in a long word, turns `meant` into `typed`. Members of a series, such
/// as type_a and type_b or v1 and v2, are no typos of each other.
bool is_typo(std::string_view typed, std::string_view meant);

}  // namespace lockstep::data::tables
