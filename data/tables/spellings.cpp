#include "data/tables/spellings.hpp"

#include <algorithm>
#include <utility>

namespace lockstep::data::tables {
namespace {

/// Anything shorter is a code, in which every letter matters.
constexpr std::size_t shortest_word = 3;
constexpr std::size_t shortest_long_word = 8;

char lower(char letter) {
  return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
}

bool spells(std::string_view text, std::string_view word) {
  return std::ranges::equal(text, word, {}, lower);
}

/// Whether so many edits are enough. An edit adds, removes or replaces a letter, or swaps two.
bool is_within(std::string_view from, std::string_view to, int edits) {
  const auto same = std::ranges::mismatch(from, to).in1 - from.begin();
  from.remove_prefix(same);
  to.remove_prefix(same);
  if (from.empty() || to.empty()) return std::ssize(from) + std::ssize(to) <= edits;
  if (edits == 0) return false;
  const bool swapped = from.size() > 1 && to.size() > 1 && from[0] == to[1] && from[1] == to[0];
  return is_within(from.substr(1), to, edits - 1) || is_within(from, to.substr(1), edits - 1) ||
         is_within(from.substr(1), to.substr(1), edits - 1) ||
         (swapped && is_within(from.substr(2), to.substr(2), edits - 1));
}

/// The name without its digits, signs and single letters, which count the members of a series.
std::string stem_of(std::string_view name) {
  const auto is_in_word = [&](std::size_t i) {
    return i < name.size() &&
           ((lower(name[i]) >= 'a' && lower(name[i]) <= 'z') || (name[i] & 0x80) != 0);
  };
  std::string stem;
  for (std::size_t i = 0; i < name.size(); ++i) {
    if (is_in_word(i) && (is_in_word(i - 1) || is_in_word(i + 1))) stem += lower(name[i]);
  }
  return stem;
}

}  // namespace

std::optional<bool> truth_of(std::string_view text) {
  for (const std::string_view word : {"true", "yes", "t", "y"}) {
    if (spells(text, word)) return true;
  }
  for (const std::string_view word : {"false", "no", "f", "n"}) {
    if (spells(text, word)) return false;
  }
  return std::nullopt;
}

Spellings::Spellings(std::span<const std::string> names)
    : only_truths_(std::ranges::all_of(
          names, [](const std::string& name) { return truth_of(name).has_value(); })) {
  NormalScratch scratch;
  for (std::size_t index = 0; index < names.size(); ++index) {
    indices_.emplace(key_of(names[index], scratch), index);
  }
}

std::optional<std::size_t> Spellings::find(std::string_view name) const {
  if (indices_.empty()) return std::nullopt;
  NormalScratch scratch;
  const auto found = indices_.find(key_of(name, scratch));
  return found == indices_.end() ? std::nullopt : std::optional(found->second);
}

std::string_view Spellings::key_of(std::string_view name, NormalScratch& scratch) const {
  const std::string_view key = normal_form(name, LetterCase::folded, scratch);
  const auto letters = std::ranges::count_if(key, [](char byte) { return (byte & 0xC0) != 0x80; });
  const bool is_word =
      only_truths_ || std::cmp_greater_equal(letters, shortest_word) || key == "no";
  return is_word ? key : normal_form(name, LetterCase::kept, scratch);
}

bool is_respelling(std::string_view name, std::string_view other) {
  if (name.ends_with('.')) name.remove_suffix(1);
  if (other.ends_with('.')) other.remove_suffix(1);
  return name.size() == other.size() && name.size() >= shortest_word &&
         folded(name) == folded(other);
}

bool is_typo(std::string_view typed, std::string_view meant) {
  return std::max(typed.size(), meant.size()) >= shortest_word &&
         is_within(typed, meant, meant.size() >= shortest_long_word ? 2 : 1) &&
         stem_of(typed) != stem_of(meant);
}

}  // namespace lockstep::data::tables
