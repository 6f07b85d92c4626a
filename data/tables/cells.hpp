// What one cell holds.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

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
    /// Much like a number, but none: $12, 5%, 3 kg, 2024-01-31, inf or an unclear 1,234.
    numeral,
    word,
  };

  Kind kind = Kind::missing;
  double value = 0;
};

/// `missing` holds the user's own words for no value.
Cell classify(std::string_view text, Notation notation, std::span<const std::string> missing = {});

/// The decimal mark with which alone the text is a number, or 0.
char decimal_shown(std::string_view text);

/// Whether it has the form of 1,234 or 1.234.
bool may_be_grouped(std::string_view text);

/// A cell as the name of a class or category. 2.0 is named 2, since one gap in a column of whole
/// numbers makes pandas write them so.
std::string_view name_of(std::string_view text, const Cell& cell, std::array<char, 24>& scratch);

/// A column's name as it is compared: without letter case, and with _ and - as spaces.
std::string folded(std::string_view name);

/// In quotes, on one line and not too long, for messages.
std::string shown(std::string_view text);

/// As a shell takes it for one word, for advice.
std::string typed(std::string_view text);

/// Throws InputError, with the cause alone, unless the text is UTF-8.
void require_utf8(std::string_view text);

}  // namespace lockstep::data::tables
