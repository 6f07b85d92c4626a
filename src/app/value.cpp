#include "app/value.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <limits>
#include <ranges>
#include <type_traits>

#include <fmt/ranges.h>

#include "core/fail.hpp"
#include "io/file_system.hpp"
#include "io/stores.hpp"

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

Texts split_at(char separator, std::string_view text) {
  Texts parts;
  for (const auto part : std::views::split(text, separator))
    parts.emplace_back(part.begin(), part.end());
  return parts;
}

std::optional<Integers> parse_integers(std::string_view text, char separator) {
  Integers values;
  for (const std::string& part : split_at(separator, text)) {
    const auto value = parse_number<std::int64_t>(part);
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  return values;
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
      return split_at('\0', text);
    default:
      return std::string(text);
  }
}

/// Returns false for NaN.
bool within(const Bounds& bounds, double number) {
  return number >= bounds.least &&
         (bounds.excludes_most ? number < bounds.most : number <= bounds.most);
}

/// Whether a path option's text is a name, and no path. A program may have models of its own, so
/// any bare word is a model's name.
bool is_name(const Option& option, const std::string& text) {
  return std::ranges::count(option.built_in, text) > 0 ||
         (option.name == "model" && text.find_first_of("./") == std::string::npos);
}

bool can_be_path(const std::string& text) {
  return !text.empty() && text.find('\0') == std::string::npos;
}

bool takes_text(const Option& option, const std::string& text) {
  if (const auto* parser = std::get_if<Parser>(&option.field)) {
    Settings unused;
    return parser->store(text, unused);
  }
  return option.kind() == Kind::text || (option.kind() == Kind::path && can_be_path(text));
}

std::string describe_bounds(const Bounds& bounds) {
  if (std::isinf(bounds.most)) {
    return fmt::format("from {} to {}", bounds.least, std::numeric_limits<std::int64_t>::max());
  }
  return fmt::format("from {} to {}{:.10g}", bounds.least, bounds.excludes_most ? "below " : "",
                     bounds.most);
}

}  // namespace

std::optional<std::chrono::milliseconds> parse_duration(std::string_view text) {
  const double seconds = parse_seconds(text).value_or(0);
  if (!within({0.1, 8760 * 3600}, seconds)) return std::nullopt;
  return std::chrono::milliseconds(std::llround(1000 * seconds));
}

std::optional<std::int64_t> parse_integer(std::string_view text, const Bounds& bounds) {
  const auto number = parse_number<std::int64_t>(text);
  return number && within(bounds, static_cast<double>(*number)) ? number : std::nullopt;
}

std::optional<std::vector<double>> parse_reals(std::string_view text, const Bounds& bounds) {
  std::vector<double> numbers;
  for (const std::string& part : parse_texts(text)) {
    const auto number = parse_number<double>(part);
    if (!number || !within(bounds, *number)) return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers;
}

std::optional<Value> parse(const Option& option, std::string_view text) {
  std::optional<Value> value = parse_kind(option.kind(), text);
  if (option.kind() == Kind::parsed && !takes(option, *value)) {
    // People write "Muon" and "MSE".
    for (char& letter : std::get<std::string>(*value))
      letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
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
    case Kind::parsed:
      return fmt::to_string(fmt::join(std::get<Parser>(option.field).expected, " or "));
    case Kind::texts:
      return "a list of names";
    case Kind::text:
      return "a text";
    default:
      if (option.built_in.empty()) return "a path";
      return fmt::format("{} or a path", fmt::join(option.built_in, ", "));
  }
}

Value with_paths(const Option& option, Value value,
                 const std::function<std::filesystem::path(const std::filesystem::path&)>& change) {
  const auto change_one = [&](std::string& text) {
    if (!is_name(option, text) && text.find("://") == std::string::npos) text = change(text);
  };
  if (option.kind() == Kind::path) change_one(std::get<std::string>(value));
  if (option.kind() == Kind::paths) std::ranges::for_each(std::get<Texts>(value), change_one);
  return value;
}

Value with_safe_urls(const Option& option, Value value) {
  const auto admit = [&](std::string& text) {
    if (io::is_url(text) && !option.has(takes_url)) {
      reject("--{} takes no URL.\nGive a path on a disk.", option.name);
    }
    // A mistyped URL would be taken for a pattern, and be quoted with its secret.
    const std::size_t query = text.find('?');
    if (option.has(takes_url) && !io::is_url(text) && text.find('=', query) != text.npos &&
        text.find('=', query) < text.find_first_of("/*", query) && !io::path_exists(text)) {
      reject("--{} \"{}?...\" has a query, but is no URL.\nBegin it with https:// or http://.",
             option.name, text.substr(0, query));
    }
    text = io::without_secrets(text);
  };
  if (option.kind() == Kind::path) admit(std::get<std::string>(value));
  if (option.kind() == Kind::paths) std::ranges::for_each(std::get<Texts>(value), admit);
  return value;
}

void store(const Option& option, const Value& value, Settings& settings) {
  std::visit(
      [&]<class Field>(const Field& field) {
        if constexpr (std::is_same_v<Field, Parser>) {
          field.store(std::get<std::string>(value), settings);
        } else if constexpr (std::is_same_v<Field, std::filesystem::path Settings::*>) {
          settings.*field = std::get<std::string>(value);
        } else if constexpr (std::is_same_v<Field, data::Paths Settings::*>) {
          (settings.*field).assign(std::get<Texts>(value).begin(), std::get<Texts>(value).end());
        } else {
          settings.*field = std::get<std::remove_reference_t<decltype(settings.*field)>>(value);
        }
      },
      option.field);
}

}  // namespace lockstep::app
