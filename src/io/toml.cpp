#include "io/toml.hpp"

#include <algorithm>
#include <charconv>
#include <sstream>

#include <toml++/toml.h>

#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::io {
namespace {

constexpr int most_depth = 16;
constexpr std::int64_t most_keys = 20'000;
constexpr std::int64_t most_items = 250'000;
constexpr std::size_t longest_word = 1U << 20U;
constexpr std::string_view encoded_key = "percent_encoded";

[[noreturn]] void reject_depth(std::string_view name, std::int64_t line) {
  reject("{}, line {}: keys, lists and tables are nested more than {} deep", name, line,
         most_depth);
}

/// The position after the string that opens at `at`, or else the text's end.
std::size_t skip_string(std::string_view text, std::size_t at) {
  const char quote = text[at];
  const std::string delimiter(text.substr(at, 3) == std::string(3, quote) ? 3 : 1, quote);
  for (at += delimiter.size(); at < text.size(); ++at) {
    if (text[at] == '\\' && quote == '"') {
      ++at;
    } else if (text[at] == quote && text.substr(at).starts_with(delimiter)) {
      // A string in three quotes may end with one or two of its own.
      return delimiter.size() == 1 ? at + 1 : text.find_first_not_of(quote, at);
    }
  }
  return text.size();
}

/// toml++ recurses for each part of a dotted key, and searches its earlier tables for each new one,
/// with no limit of its own. So the punctuation is counted before it sees the text.
void check_limits(std::string_view text, std::string_view name) {
  std::int64_t keys = 0;
  std::int64_t items = 0;
  int dots = 0;
  std::size_t word = 0;
  for (std::size_t at = 0; at < text.size();) {
    const char letter = text[at];
    const auto line = [&] { return 1 + std::ranges::count(text.substr(0, at), '\n'); };
    if (letter == '=' || letter == ',' || letter == '\n') dots = 0;
    if (letter == '.' && ++dots > most_depth) reject_depth(name, line());
    if ((letter == '=' || letter == '.' || letter == '[' || letter == '{') && ++keys > most_keys) {
      reject("{}, line {}: the limit is {} keys, lists and tables", name, line(),
             format_count(most_keys));
    }
    if (letter == ',' && ++items >= most_items) {
      reject("{}, line {}: the limit is {} items", name, line(), format_count(most_items));
    }
    if (letter == '#') {
      word = at = text.find('\n', at);
      continue;
    }
    if (std::string_view(" \t\n=,").find(letter) != std::string_view::npos) word = at + 1;
    const bool is_quote = letter == '"' || letter == '\'';
    const std::size_t next = is_quote ? std::min(skip_string(text, at), text.size()) : at + 1;
    if (next - word > longest_word) {
      reject("{}, line {}: the limit for a key or a value is {}", name, line(),
             format_bytes(longest_word));
    }
    at = next;
  }
}

std::string percent_encode(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) {
    text += byte < 128 && byte != '%' ? std::string(1, static_cast<char>(byte))
                                      : fmt::format("%{:02X}", byte);
  }
  return text;
}

/// As in a URL, a % without two hexadecimal digits stands for itself.
std::string percent_decode(std::string_view text) {
  std::string bytes;
  for (std::size_t at = 0; at < text.size(); ++at) {
    unsigned char byte = 0;
    const char* const digits = text.data() + at + 1;
    const bool is_code = text[at] == '%' && at + 2 < text.size() &&
                         std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2;
    bytes += is_code ? static_cast<char>(byte) : text[at];
    if (is_code) at += 2;
  }
  return bytes;
}

TomlEntry to_entry(const toml::node& node, std::string_view name, int depth) {
  TomlEntry entry{.line = node.source().begin.line};
  if (depth > most_depth) reject_depth(name, entry.line);
  if (const auto* flag = node.as_boolean()) entry.value = flag->get();
  if (const auto* integer = node.as_integer()) entry.value = integer->get();
  if (const auto* real = node.as_floating_point()) entry.value = real->get();
  if (const auto* text = node.as_string()) entry.value = text->get();
  if (const auto* list = node.as_array()) {
    entry.kind = TomlEntry::Kind::list;
    entry.items.reserve(list->size());
    for (const toml::node& item : *list) entry.items.push_back(to_entry(item, name, depth + 1));
  }
  if (const auto* table = node.as_table()) {
    const auto* const encoded = table->get_as<std::string>(encoded_key);
    if (encoded != nullptr && table->size() == 1 && depth > 0) {
      entry.value = percent_decode(encoded->get());
      return entry;
    }
    entry.kind = TomlEntry::Kind::table;
    for (const auto& [key, item] : *table) {
      entry.items.emplace_back(to_entry(item, name, depth + 1)).key = key.str();
    }
  }
  return entry;
}

std::string spell(std::string_view text) {
  std::ostringstream spelled;
  spelled << toml::toml_formatter(toml::value(std::string(text)),
                                  toml::format_flags::allow_unicode_strings);
  return spelled.str();
}

/// Whether the bytes are valid in a TOML string. toml++'s formatter silently changes invalid ones.
bool fits_in_string(std::string_view bytes) {
  const auto is_ascii = [](unsigned char byte) { return byte < 128; };
  if (std::ranges::all_of(bytes, is_ascii)) return true;
  std::string without_syntax(bytes);
  std::ranges::replace_if(without_syntax, is_ascii, 'a');
  try {
    return !toml::parse("text = '" + without_syntax + "'").empty();
  } catch (const toml::parse_error&) {
    return false;
  }
}

}  // namespace

TomlEntry parse_toml(std::string_view text, std::string_view name, std::string_view advice) {
  check_limits(text, name);
  try {
    return to_entry(toml::parse(text), name, 0);
  } catch (const toml::parse_error& error) {
    reject("{}, line {}: {}.{}{}", name, error.source().begin.line, error.description(),
           advice.empty() ? "" : "\n", advice);
  }
}

std::string quote_toml(std::string_view bytes) {
  if (fits_in_string(bytes)) return spell(bytes);
  return fmt::format("{{ {} = {} }}", encoded_key, spell(percent_encode(bytes)));
}

}  // namespace lockstep::io
