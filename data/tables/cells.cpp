#include "data/tables/cells.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <optional>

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
/// Marks that can only group thousands: a space, one that does not break, a narrow one, and as in
/// Switzerland.
constexpr auto clear_group_marks =
    std::to_array<std::string_view>({" ", "\xC2\xA0", "\xE2\x80\xAF", "'"});
constexpr std::size_t longest_respelt = 64;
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

/// Whether it is such as 12,345,678.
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

/// Of a number with a decimal comma, or with its thousands grouped.
std::optional<double> parse_respelt(std::string_view text, char decimal) {
  const char group = decimal == ',' ? '.' : ',';
  if (text.empty() || text.size() > longest_respelt || is_letter(text.front())) return std::nullopt;
  std::array<char, longest_respelt> letters{};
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
  if (!value) value = parse_respelt(text, notation.decimal == ',' ? ',' : '.');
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

/// With whichever decimal mark makes it one.
std::optional<double> parse_any_number(std::string_view text) {
  const std::optional<double> with_point = parse_number(text, {'.', true});
  return with_point ? with_point : parse_number(text, {',', true});
}

bool is_numeral(std::string_view text) {
  take_sign(text);
  // A currency before it, as in EUR 12 or R$ 12, or a unit after it.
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

bool may_mean_no_value(std::string_view text) {
  // A comma would part it in two on the command line.
  if (text.size() >= 20 || text.find(',') != std::string_view::npos) return false;
  // A spreadsheet's errors, such as #DIV/0!, may have digits.
  return text.starts_with('#') || std::ranges::none_of(folded(text), is_digit);
}

char decimal_shown(std::string_view text) {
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

std::string typed(std::string_view text) {
  const auto is_plain = [](char c) { return is_letter(c) || is_digit(c) || c == '_' || c == '.'; };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? "'\\''" : std::string(1, letter);
  return word + '\'';
}

}  // namespace lockstep::data::tables
