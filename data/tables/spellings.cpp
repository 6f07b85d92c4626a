#include "data/tables/spellings.hpp"

#include <algorithm>
#include <utility>

#include <utf8proc.h>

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

enum class Form : std::uint8_t { word, mixed_case, other };

/// Words have letters alone, in lower, UPPER or Title case, and may be joined.
Form form_of(std::string_view text) {
  bool has_lower = false;
  bool has_inner_capital = false;
  bool is_within_word = false;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t bytes = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &code);
    if (bytes <= 0) return Form::other;
    const utf8proc_category_t category = utf8proc_category(code);
    const bool is_letter = category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_ME;
    if (!is_letter && text.find_first_of(" -_'") != 0) return Form::other;
    has_lower = has_lower || category == UTF8PROC_CATEGORY_LL;
    has_inner_capital = has_inner_capital || (is_within_word && category == UTF8PROC_CATEGORY_LU);
    is_within_word = is_letter;
    text.remove_prefix(bytes);
  }
  return has_lower && has_inner_capital ? Form::mixed_case : Form::word;
}

/// Whether a name such as AaBb differs from another in case alone.
bool are_codes(std::span<const std::string> names) {
  std::map<std::string, std::string> first_by_folded;
  NormalScratch scratch;
  return std::ranges::any_of(names, [&](const std::string& name) {
    const std::string kept(normal_form(name, LetterCase::kept, scratch));
    const std::string& first =
        first_by_folded.emplace(normal_form(name, LetterCase::folded, scratch), kept).first->second;
    return first != kept && kept.size() >= shortest_word &&
           (form_of(kept) == Form::mixed_case || form_of(first) == Form::mixed_case);
  });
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

/// Whether the two differ by a syllable, as verified and unverified do, or hyper- and hypothyroid.
/// Two slips of the hand seldom lie side by side.
bool differ_in_syllable(std::string_view one, std::string_view other) {
  if (one.size() > other.size()) std::swap(one, other);
  // These change the meaning by a single letter.
  if (lower(other.front()) == 'a' && other.substr(1) == one) return true;
  const auto is_of_scale = [](std::string_view name) {
    return spells(name.substr(0, 5), "micro") || spells(name.substr(0, 5), "macro");
  };
  if (is_of_scale(one) && is_of_scale(other) && one.substr(5) == other.substr(5)) return true;
  const bool is_one_slip = is_within(one, other, 1);
  while (!one.empty() && one.back() == other.back()) {
    one.remove_suffix(1);
    other.remove_suffix(1);
  }
  return !is_one_slip && other.end() - std::ranges::mismatch(one, other).in2 <= 2;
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
          names, [](const std::string& name) { return truth_of(name).has_value(); })),
      are_codes_(!only_truths_ && are_codes(names)) {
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
  const std::string_view kept = normal_form(name, LetterCase::kept, scratch);
  if (!only_truths_ && (are_codes_ || form_of(kept) != Form::word)) return kept;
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
         stem_of(typed) != stem_of(meant) && !differ_in_syllable(typed, meant);
}

}  // namespace lockstep::data::tables
