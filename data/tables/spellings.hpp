// When two texts name the same category or class, and when one is likely a slip for the other.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "data/tables/cells.hpp"

namespace lockstep::data::tables {

/// What true, false, yes, no or one of their initials says, in any letter case.
std::optional<bool> truth_of(std::string_view text);

/// Finds a name among others whatever its Unicode form, and a word in lower, UPPER or Title case
/// alike. The case does count in codes: those of one or two letters other than truth values, those
/// with digits or signs, and all names where some differ as AaBb and AABB do.
class Spellings {
 public:
  Spellings() = default;
  explicit Spellings(std::span<const std::string> names);

  /// The index of the first name that is the same word. It allocates nothing.
  std::optional<std::size_t> find(std::string_view name) const;

 private:
  std::string_view key_of(std::string_view name, NormalScratch& scratch) const;

  bool only_truths_ = false;
  bool are_codes_ = false;
  std::map<std::string, std::size_t, std::less<>> indices_;
};

/// Whether two names differ only in how their words are joined, or by a full stop at the end.
bool is_respelling(std::string_view name, std::string_view other);

/// Whether one slip of the hand, or two in a long word, turns `meant` into `typed`. Names that
/// belong to a series, such as type_a and type_b or v1 and v2, are no slips for each other.
bool is_typo(std::string_view typed, std::string_view meant);

}  // namespace lockstep::data::tables
