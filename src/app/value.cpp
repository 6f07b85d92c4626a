#include "app/value.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>
#include <type_traits>

#include <fmt/ranges.h>

namespace lockstep::app {
namespace {

using Integers = std::vector<std::int64_t>;
using Texts = std::vector<std::string>;

template <class T>
std::optional<T> parse_number(std::string_view text) {
  T value{};
  const char* const last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  if (error != std::errc() || end != last) return std::nullopt;
  return value;
}

std::optional<Integers> parse_integers(std::string_view text, char separator) {
  Integers values;
  while (true) {
    const std::size_t end = text.find(separator);
    const auto value = parse_number<std::int64_t>(text.substr(0, end));
    if (!value) return std::nullopt;
    values.push_back(*value);
    if (end == std::string_view::npos) return values;
    text.remove_prefix(end + 1);
  }
}

/// Splits at commas, but not within a pattern's [brackets].
Texts parse_texts(std::string_view text) {
  Texts texts(1);
  bool in_brackets = false;
  for (const char letter : text) {
    if (letter == '[' || letter == ']') in_brackets = letter == '[';
    if (letter == ',' && !in_brackets) {
      texts.emplace_back();
    } else if (letter != ' ' || !texts.back().empty()) {
      texts.back() += letter;
    }
  }
  return texts;
}

Texts parse_paths(std::string_view text) {
  Texts paths(1);
  for (const char letter : text) {
    if (letter == '\0') {
      paths.emplace_back();
    } else {
      paths.back() += letter;
    }
  }
  return paths;
}

/// A bare number is refused: SLURM reads it as minutes, and most other programs as seconds.
std::optional<double> parse_seconds(std::string_view text) {
  for (const auto& [unit, seconds] : {std::pair{'s', 1}, {'m', 60}, {'h', 3600}}) {
    if (!text.ends_with(unit)) continue;
    const auto count = parse_number<double>(text.substr(0, text.size() - 1));
    return count ? std::optional(*count * seconds) : std::nullopt;
  }
  const std::optional<Integers> parts = parse_integers(text, ':');
  if (!parts || parts->size() != 3 || text.find('-') != std::string_view::npos) return std::nullopt;
  double seconds = 0;
  for (const std::int64_t part : *parts) seconds = 60 * seconds + static_cast<double>(part);
  return seconds;
}

std::optional<Value> parse_kind(Kind kind, std::string_view text) {
  switch (kind) {
    case Kind::flag:
      if (text != "true" && text != "false") return std::nullopt;
      return text == "true";
    case Kind::integer:
      return parse_number<std::int64_t>(text);
    case Kind::real:
      return parse_number<double>(text);
    case Kind::integers:
      return parse_integers(text, ',');
    case Kind::texts:
      return parse_texts(text);
    case Kind::paths:
      return parse_paths(text);
    default:
      return std::string(text);
  }
}

/// False for NaN.
bool within(const Bounds& bounds, double number) {
  return number >= bounds.least &&
         (bounds.excludes_most ? number < bounds.most : number <= bounds.most);
}

bool is_choice(const Option& option, const std::string& text) {
  return std::find(option.choices.begin(), option.choices.end(), text) != option.choices.end();
}

/// A program may have models that the choices do not list, so a bare word is always a model's name.
bool is_name(const Option& option, const std::string& text) {
  return is_choice(option, text) ||
         (option.name == "model" && text.find_first_of("./") == std::string::npos);
}

bool can_be_path(const std::string& text) {
  return !text.empty() && text.find('\0') == std::string::npos;
}

template <class Change>
Value change_paths(const Option& option, Value value, Change change) {
  const auto change_one = [&](std::string& text) {
    // A URL stays as it is, to be refused by name.
    if (!is_name(option, text) && text.find("://") == std::string::npos) text = change(text);
  };
  if (option.kind() == Kind::path) change_one(std::get<std::string>(value));
  if (option.kind() == Kind::paths) std::ranges::for_each(std::get<Texts>(value), change_one);
  return value;
}

bool takes_text(const Option& option, const std::string& text) {
  if (option.kind() == Kind::text) return option.choices.empty() || is_choice(option, text);
  if (option.kind() == Kind::path) return can_be_path(text);
  return option.kind() == Kind::duration && within(option.bounds, parse_seconds(text).value_or(-1));
}

std::string describe_bounds(const Bounds& bounds) {
  if (std::isinf(bounds.most)) {
    return fmt::format("from {} to {}", bounds.least, std::numeric_limits<std::int64_t>::max());
  }
  return fmt::format("from {} to {}{:.10g}", bounds.least, bounds.excludes_most ? "below " : "",
                     bounds.most);
}

}  // namespace

std::optional<Value> parse(const Option& option, std::string_view text) {
  std::optional<Value> value = parse_kind(option.kind(), text);
  if (value && !takes(option, *value)) return std::nullopt;
  return value;
}

bool takes(const Option& option, const Value& value) {
  const Kind kind = option.kind();
  const auto fits = [&](auto number) { return within(option.bounds, static_cast<double>(number)); };
  if (const auto* text = std::get_if<std::string>(&value)) return takes_text(option, *text);
  if (const auto* real = std::get_if<double>(&value)) return kind == Kind::real && fits(*real);
  if (const auto* one = std::get_if<std::int64_t>(&value)) {
    return kind == Kind::integer && fits(*one);
  }
  if (const auto* many = std::get_if<Integers>(&value)) {
    return kind == Kind::integers && !many->empty() &&
           std::all_of(many->begin(), many->end(), fits);
  }
  if (const auto* texts = std::get_if<Texts>(&value)) {
    if (kind == Kind::paths) return !texts->empty() && std::ranges::all_of(*texts, can_be_path);
    return kind == Kind::texts && std::find(texts->begin(), texts->end(), "") == texts->end();
  }
  return kind == Kind::flag;
}

std::string describe_values(const Option& option) {
  switch (option.kind()) {
    case Kind::flag:
      return "true or false";
    case Kind::integer:
      return "a whole number " + describe_bounds(option.bounds);
    case Kind::real:
      return "a number " + describe_bounds(option.bounds);
    case Kind::integers:
      return "a list of whole numbers " + describe_bounds(option.bounds);
    case Kind::duration:
      return fmt::format("a duration such as 90s, 15m, 2h or 01:30:00, from {}s to {}h",
                         option.bounds.least, option.bounds.most / 3600);
    case Kind::texts:
      return "a list of names";
    case Kind::text:
      if (option.choices.empty()) return "a text";
      return fmt::to_string(fmt::join(option.choices, " or "));
    default:
      if (option.choices.empty()) return "a path";
      return fmt::format("{} or a path", fmt::join(option.choices, ", "));
  }
}

Value with_paths(const Option& option, Value value,
                 std::filesystem::path (*change)(const std::filesystem::path&)) {
  return change_paths(option, std::move(value), change);
}

Value with_paths_from(const Option& option, Value value, const std::filesystem::path& folder) {
  return change_paths(option, std::move(value),
                      [&](const std::string& path) { return folder / path; });
}

void store(const Option& option, const Value& value, Settings& settings) {
  std::visit(
      [&]<class T>(T Settings::*field) {
        if constexpr (std::is_same_v<T, std::chrono::milliseconds>) {
          const double seconds = parse_seconds(std::get<std::string>(value)).value();
          settings.*field = T(std::llround(1000 * seconds));
        } else if constexpr (std::is_same_v<T, std::filesystem::path>) {
          settings.*field = std::get<std::string>(value);
        } else if constexpr (std::is_same_v<T, std::vector<std::filesystem::path>>) {
          (settings.*field).assign(std::get<Texts>(value).begin(), std::get<Texts>(value).end());
        } else {
          settings.*field = std::get<T>(value);
        }
      },
      option.field);
}

}  // namespace lockstep::app
