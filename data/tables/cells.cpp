// Parses cells as people and spreadsheets write them: numbers with either decimal mark or grouped
// thousands, words for a missing value, and categories in any letter case or with typos.
#include "data/tables/cells.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>
#include <utility>

#include <nlohmann/json.hpp>
#include <utf8proc.h>

namespace lockstep::data::tables {
namespace {

/// What R, pandas, NumPy, databases and spreadsheets write. A typed "n/a" or "?" is not among them.
constexpr auto usual_missing =
    std::to_array<std::string_view>({"NA", "NaN", "nan", "NULL", "null", "#N/A", "<NA>"});
constexpr std::string_view digits = "0123456789";
constexpr std::string_view en_dash = "\xE2\x80\x93";
constexpr std::string_view minus_sign = "\xE2\x88\x92";
/// Marks that can only group thousands: three kinds of space, and the Swiss apostrophe.
constexpr auto clear_group_marks =
    std::to_array<std::string_view>({" ", "\xC2\xA0", "\xE2\x80\xAF", "'"});
constexpr std::size_t longest_localized = 64;
/// Up to here a double holds every whole number.
constexpr double largest_whole = 1LL << 53;

bool is_digit(char letter) {
  return letter >= '0' && letter <= '9';
}

bool is_letter(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
}

/// Takes a sign off the text, and says whether it was a minus.
bool take_sign(std::string_view& text) {
  const bool negative = text.starts_with('-') || text.starts_with(minus_sign);
  if (negative || text.starts_with('+')) {
    text.remove_prefix(text.starts_with(minus_sign) ? minus_sign.size() : 1);
  }
  return negative;
}

/// Whether the text is like 12,345,678.
bool has_groups(std::string_view text, char mark) {
  if (text.size() < 5 || text.size() % 4 == 0 || text.front() == '0') return false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if ((text.size() - i) % 4 == 0 ? text[i] != mark : !is_digit(text[i])) return false;
  }
  return true;
}

/// A number beyond a double's range becomes 0 or infinity.
std::optional<double> parse_plain(std::string_view text) {
  if (text.empty() || !(is_digit(text.front()) || text.front() == '.')) return std::nullopt;
  double value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (end != text.data() + text.size()) return std::nullopt;
  if (error == std::errc()) return value;
  return text.find('-') != std::string_view::npos ? 0 : std::numeric_limits<double>::infinity();
}

/// Parses a number with a decimal comma, or with its thousands grouped.
std::optional<double> parse_localized(std::string_view text, char decimal) {
  const char group = decimal == ',' ? '.' : ',';
  if (text.empty() || text.size() > longest_localized || is_letter(text.front()))
    return std::nullopt;
  std::array<char, longest_localized> letters{};
  char* end = letters.data();
  while (!text.empty()) {
    const auto mark =
        std::ranges::find_if(clear_group_marks, [&](auto one) { return text.starts_with(one); });
    const bool is_mark = mark != clear_group_marks.end();
    *end++ = is_mark ? group : text.front();
    text.remove_prefix(is_mark ? mark->size() : 1);
  }
  text = {letters.data(), end};
  if (const std::size_t last = text.rfind(group); last != std::string_view::npos) {
    const std::string_view whole = text.substr(0, text.find(decimal));
    if (last >= whole.size() || !has_groups(whole, group)) return std::nullopt;
  }
  end = std::remove(letters.data(), end, group);
  std::replace(letters.data(), end, decimal, '.');
  return parse_plain({letters.data(), end});
}

std::optional<double> parse_number(std::string_view text, Notation notation) {
  const bool negative = take_sign(text);
  if (!notation.stated && may_be_grouped(text) && text[text.size() - 4] != notation.decimal) {
    return std::nullopt;
  }
  std::optional<double> value = notation.decimal == ',' ? std::nullopt : parse_plain(text);
  if (!value) value = parse_localized(text, notation.decimal == ',' ? ',' : '.');
  // Adding to 0 keeps "-0" from being another number than "0".
  if (value && negative) value = 0 - *value;
  return value;
}

bool is_infinity(std::string_view text) {
  take_sign(text);
  return text == "inf" || text == "Inf" || text == "INF" || text == "Infinity";
}

bool fits_a_float(double value) {
  return std::abs(value) <= std::numeric_limits<float>::max();
}

/// Parses a number with whichever decimal mark works.
std::optional<double> parse_any_number(std::string_view text) {
  const std::optional<double> with_point = parse_number(text, {'.', true});
  return with_point ? with_point : parse_number(text, {',', true});
}

bool is_numeral(std::string_view text) {
  take_sign(text);
  // Drops a currency before the number, as in EUR 12 or R$ 12, and a unit after it.
  const auto is_capital = [](char letter) { return letter >= 'A' && letter <= 'Z'; };
  if (text.size() > 4 && text[3] == ' ' && std::all_of(&text[0], &text[3], is_capital)) {
    text.remove_prefix(4);
  }
  if (const std::size_t dollar = text.find('$'); dollar <= 2) text.remove_prefix(dollar);
  if (const std::size_t space = text.rfind(' ');
      space != std::string_view::npos && text.size() - space <= 4) {
    text = text.substr(0, space);
  }
  // An exponent's letter, or those of an ISO time, follow a digit.
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (!is_letter(text[i])) continue;
    if (i == 0 || !is_digit(text[i - 1])) return false;
    if (std::string_view("eETZ").find(text[i]) == std::string_view::npos) return false;
  }
  return std::ranges::any_of(text, is_digit);
}

/// A shorter name is a code, in which every letter matters.
constexpr std::size_t shortest_word = 3;
constexpr std::size_t shortest_long_word = 8;

char lower(char letter) {
  return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
}

bool equals_ignoring_case(std::string_view text, std::string_view word) {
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

/// Whether the edit distance is at most `edits`. An edit adds, removes, replaces or swaps letters.
bool is_within_edits(std::string_view from, std::string_view to, int edits) {
  const auto same = std::ranges::mismatch(from, to).in1 - from.begin();
  from.remove_prefix(same);
  to.remove_prefix(same);
  if (from.empty() || to.empty()) return std::ssize(from) + std::ssize(to) <= edits;
  if (edits == 0) return false;
  const bool swapped = from.size() > 1 && to.size() > 1 && from[0] == to[1] && from[1] == to[0];
  return is_within_edits(from.substr(1), to, edits - 1) ||
         is_within_edits(from, to.substr(1), edits - 1) ||
         is_within_edits(from.substr(1), to.substr(1), edits - 1) ||
         (swapped && is_within_edits(from.substr(2), to.substr(2), edits - 1));
}

/// Whether the two differ by a syllable, as verified and unverified do, or hyper- and hypothyroid.
/// Two typos seldom lie side by side.
bool differ_in_syllable(std::string_view one, std::string_view other) {
  if (one.size() > other.size()) std::swap(one, other);
  // The prefixes a-, micro- and macro- change the meaning by a single letter.
  if (lower(other.front()) == 'a' && other.substr(1) == one) return true;
  const auto is_of_scale = [](std::string_view name) {
    return equals_ignoring_case(name.substr(0, 5), "micro") ||
           equals_ignoring_case(name.substr(0, 5), "macro");
  };
  if (is_of_scale(one) && is_of_scale(other) && one.substr(5) == other.substr(5)) return true;
  const bool is_one_edit = is_within_edits(one, other, 1);
  while (!one.empty() && one.back() == other.back()) {
    one.remove_suffix(1);
    other.remove_suffix(1);
  }
  return !is_one_edit && other.end() - std::ranges::mismatch(one, other).in2 <= 2;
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

Cell classify(std::string_view text, Notation notation, std::span<const std::string> missing) {
  if (text.empty() || std::ranges::find(missing, text) != missing.end()) return {};
  if (const auto value = parse_number(text, notation)) {
    return fits_a_float(*value) ? Cell{Cell::Kind::number, *value} : Cell{Cell::Kind::unusable};
  }
  if (std::ranges::find(usual_missing, text) != usual_missing.end()) return {};
  if (is_infinity(text)) return {Cell::Kind::unusable};
  if (!is_numeral(text)) return {Cell::Kind::word};
  return {parse_any_number(text) ? Cell::Kind::unusable : Cell::Kind::numeral};
}

std::vector<double> numbers_among(std::span<const std::string> words) {
  std::vector<double> numbers;
  for (const std::string& word : words) {
    const Cell cell = classify(word, {});
    if (cell.kind == Cell::Kind::number) numbers.push_back(cell.value);
  }
  return numbers;
}

bool is_word(std::string_view text) {
  return classify(text, {}).kind == Cell::Kind::word;
}

bool is_amount(std::string_view text) {
  const std::size_t first = text.find_first_of(digits);
  if (first == std::string_view::npos || !is_numeral(text) || is_date_or_time(text)) return false;
  const std::string_view figures = text.substr(first, text.find_last_of(digits) - first);
  return figures.find_first_of("-/:") == std::string_view::npos &&
         figures.find(en_dash) == std::string_view::npos;
}

bool is_date_or_time(std::string_view text) {
  const std::size_t first = text.find_first_of(digits);
  if (first == std::string_view::npos || !is_numeral(text)) return false;
  const std::string_view figures = text.substr(first, text.find_last_of(digits) + 1 - first);
  if (figures.find_first_of("/:") != std::string_view::npos) return true;
  // Between two points, thousands have three digits and a month has fewer.
  if (std::ranges::count(figures, '.') == 2 && figures.rfind('.') - figures.find('.') <= 3 &&
      figures.find_first_not_of("0123456789.") == std::string_view::npos) {
    return true;
  }
  const std::size_t dash = figures.find('-');
  if (dash == std::string_view::npos) return false;
  const bool is_month = figures.size() <= 7 && dash == 4 && figures.find_first_not_of(digits) == 4;
  // A range has a second dash only as a sign.
  const std::size_t last = figures.rfind('-');
  return is_month || (last > dash && is_digit(figures[last - 1]));
}

bool is_too_large(std::string_view text) {
  return is_infinity(text) || !fits_a_float(parse_any_number(text).value_or(0));
}

bool may_mean_missing(std::string_view text) {
  // A comma would split the word in two on a command line.
  if (text.size() >= 20 || text.find(',') != std::string_view::npos) return false;
  // A spreadsheet's errors, such as #DIV/0!, may have digits.
  return text.starts_with('#') || std::ranges::none_of(folded(text), is_digit);
}

char decimal_mark_of(std::string_view text) {
  const bool with_point = parse_number(text, {'.', true}).has_value();
  if (with_point == parse_number(text, {',', true}).has_value()) return 0;
  return with_point ? '.' : ',';
}

bool may_be_grouped(std::string_view text) {
  take_sign(text);
  return text.size() < 8 && (has_groups(text, ',') || has_groups(text, '.'));
}

std::string_view name_of(std::string_view text, const Cell& cell, std::array<char, 24>& scratch) {
  if (cell.kind != Cell::Kind::number || text.find_first_of(".,") == std::string_view::npos ||
      cell.value != std::trunc(cell.value) || std::abs(cell.value) > largest_whole) {
    return text;
  }
  char* const first = scratch.data();
  return {first,
          std::to_chars(first, first + scratch.size(), static_cast<std::int64_t>(cell.value)).ptr};
}

std::string_view normal_form(std::string_view text, LetterCase letters, NormalScratch& scratch) {
  const auto options = static_cast<utf8proc_option_t>(
      UTF8PROC_COMPAT | UTF8PROC_COMPOSE | UTF8PROC_IGNORE | UTF8PROC_STRIPCC | UTF8PROC_LUMP |
      (letters == LetterCase::folded ? UTF8PROC_CASEFOLD : 0));
  // Encoding the characters again in place needs a byte beyond them.
  const utf8proc_ssize_t room = std::ssize(scratch) - 1;
  const utf8proc_ssize_t count =
      utf8proc_decompose(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text),
                         scratch.data(), room, options);
  if (count < 0 || count > room) return text;
  const utf8proc_ssize_t bytes = utf8proc_reencode(scratch.data(), count, options);
  if (bytes < 0) return text;
  return {reinterpret_cast<const char*>(scratch.data()), static_cast<std::size_t>(bytes)};
}

std::string folded(std::string_view name) {
  NormalScratch scratch;
  std::string result(normal_form(name, LetterCase::folded, scratch));
  std::ranges::replace_if(
      result, [](char letter) { return letter == '_' || letter == '-'; }, ' ');
  return result;
}

bool is_named_as_id(const std::string& name) {
  constexpr auto words =
      std::to_array<std::string_view>({"id", "index", "idx", "row", "no", "no.", "nr", "#"});
  const std::string plain = folded(name);
  const bool follows_lower_case =
      name.size() > 2 && name[name.size() - 3] >= 'a' && name[name.size() - 2] == 'I';
  return std::ranges::count(words, plain) > 0 || plain.ends_with(" id") ||
         (plain.ends_with("id") && follows_lower_case);
}

std::string shown(std::string_view text) {
  std::size_t end = std::min<std::size_t>(text.size(), 60);
  while (end > 0 && end < text.size() && (text[end] & 0xC0) == 0x80) --end;
  const nlohmann::json json = std::string(text.substr(0, end)) + (end < text.size() ? "..." : "");
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::optional<bool> parse_boolean(std::string_view text) {
  for (const std::string_view word : {"true", "yes", "t", "y"}) {
    if (equals_ignoring_case(text, word)) return true;
  }
  for (const std::string_view word : {"false", "no", "f", "n"}) {
    if (equals_ignoring_case(text, word)) return false;
  }
  return std::nullopt;
}

CategoryIndex::CategoryIndex(std::span<const std::string> names)
    : only_booleans_(std::ranges::all_of(
          names, [](const std::string& name) { return parse_boolean(name).has_value(); })),
      are_codes_(!only_booleans_ && are_codes(names)) {
  NormalScratch scratch;
  for (std::size_t index = 0; index < names.size(); ++index) {
    indices_.emplace(key_of(names[index], scratch), index);
  }
}

std::optional<std::size_t> CategoryIndex::find(std::string_view name) const {
  if (indices_.empty()) return std::nullopt;
  NormalScratch scratch;
  const auto found = indices_.find(key_of(name, scratch));
  return found == indices_.end() ? std::nullopt : std::optional(found->second);
}

std::string_view CategoryIndex::key_of(std::string_view name, NormalScratch& scratch) const {
  const std::string_view kept = normal_form(name, LetterCase::kept, scratch);
  if (!only_booleans_ && (are_codes_ || form_of(kept) != Form::word)) return kept;
  const std::string_view key = normal_form(name, LetterCase::folded, scratch);
  const auto letters = std::ranges::count_if(key, [](char byte) { return (byte & 0xC0) != 0x80; });
  const bool is_word =
      only_booleans_ || std::cmp_greater_equal(letters, shortest_word) || key == "no";
  return is_word ? key : normal_form(name, LetterCase::kept, scratch);
}

bool differ_in_punctuation(std::string_view name, std::string_view other) {
  if (name.ends_with('.')) name.remove_suffix(1);
  if (other.ends_with('.')) other.remove_suffix(1);
  return name.size() == other.size() && name.size() >= shortest_word &&
         folded(name) == folded(other);
}

bool is_typo(std::string_view typed, std::string_view meant) {
  return std::max(typed.size(), meant.size()) >= shortest_word &&
         is_within_edits(typed, meant, meant.size() >= shortest_long_word ? 2 : 1) &&
         stem_of(typed) != stem_of(meant) && !differ_in_syllable(typed, meant);
}

}  // namespace lockstep::data::tables
