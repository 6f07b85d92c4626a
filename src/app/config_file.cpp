#include "app/config_file.hpp"

#include <algorithm>
#include <utility>

#include <fmt/ranges.h>

#include <lockstep/core/error.hpp>
#include <lockstep/core/version.hpp>

#include "app/command_line.hpp"
#include "core/fail.hpp"
#include "io/text.hpp"
#include "io/toml.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;
using Entry = io::TomlEntry;

/// The limit is high because a shell may expand a pattern into 100,000 paths, which a run stores in
/// full.
constexpr std::size_t most_mib = 32;

std::string key_of(std::string_view name) {
  std::string key(name);
  std::ranges::replace(key, '-', '_');
  return key;
}

struct Spelling {
  std::string operator()(std::monostate /*date*/) const { return "a date or time"; }
  std::string operator()(bool flag) const { return fmt::to_string(flag); }
  std::string operator()(std::int64_t integer) const { return fmt::to_string(integer); }
  /// Writes the fewest digits that give the same number back, where toml++ would write 17.
  std::string operator()(double real) const {
    const std::string digits = fmt::to_string(real);
    return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
  }
  std::string operator()(const std::string& text) const { return io::quote_toml(text); }
  template <class T>
  std::string operator()(const std::vector<T>& list) const {
    std::vector<std::string> items(list.size());
    std::transform(list.begin(), list.end(), items.begin(), *this);
    return fmt::format("[{}]", fmt::join(items, ", "));
  }
};

std::string spell(const Entry& entry) {
  if (entry.kind == Entry::Kind::scalar) return std::visit(Spelling{}, entry.value);
  if (entry.kind == Entry::Kind::table) return "a table";
  std::vector<std::string> items;
  for (const Entry& item : entry.items) items.push_back(spell(item));
  return fmt::format("[{}]", fmt::join(items, ", "));
}

template <class T>
std::optional<Value> list_of(const Entry& list) {
  std::vector<T> items;
  for (const Entry& item : list.items) {
    if (!std::holds_alternative<T>(item.value)) return std::nullopt;
    items.push_back(std::get<T>(item.value));
  }
  return items;
}

/// Returns a list of numbers or texts as it would be typed.
std::optional<Value> joined(const Entry& list) {
  std::vector<std::string> items;
  for (const Entry& item : list.items) {
    const auto* const text = std::get_if<std::string>(&item.value);
    items.push_back(text != nullptr ? *text : spell(item));
  }
  return fmt::to_string(fmt::join(items, ","));
}

std::optional<Value> value_of(const Option& option, const Entry& entry) {
  if (const auto* flag = std::get_if<bool>(&entry.value)) return *flag;
  if (const auto* text = std::get_if<std::string>(&entry.value)) {
    if (option.kind() == Kind::paths) return std::vector{*text};
    const bool is_parsed = option.kind() == Kind::texts || option.kind() == Kind::parsed;
    return is_parsed ? parse(option, *text) : *text;
  }
  if (const auto* real = std::get_if<double>(&entry.value)) {
    return option.kind() == Kind::parsed ? parse(option, fmt::to_string(*real)) : *real;
  }
  if (const auto* integer = std::get_if<std::int64_t>(&entry.value)) {
    if (option.kind() == Kind::real) return static_cast<double>(*integer);
    // A text may be written as a number, such as a column's index.
    if (option.kind() == Kind::texts || option.kind() == Kind::text ||
        option.kind() == Kind::parsed) {
      return parse(option, std::to_string(*integer));
    }
    return *integer;
  }
  if (entry.kind != Entry::Kind::list) return std::nullopt;
  if (option.joins_list) return joined(entry);
  return option.kind() == Kind::integers ? list_of<std::int64_t>(entry)
                                         : list_of<std::string>(entry);
}

std::string describe_unknown(const Entry& entry) {
  if (entry.kind == Entry::Kind::table) {
    return fmt::format("unknown table [{:.100}].\nAll keys stand at the top level.", entry.key);
  }
  const std::optional<Suggestion> meant = suggest_option(entry.key, in_train);
  return fmt::format("unknown key \"{:.100}\".\n{}", entry.key,
                     meant ? fmt::format("Did you mean {}?{}", key_of(meant->name), meant->remark)
                           : "The keys are the names of the options in --help.");
}

/// Returns advice on a value of the wrong type, but only if following it would mend the line.
std::string_view advise(const Option& option, const Entry& entry) {
  const Kind kind = option.kind();
  const auto* const text = std::get_if<std::string>(&entry.value);
  if (text != nullptr && text->empty()) return ".\nGive a value, or leave the line out.";
  if (kind == Kind::integers)
    return entry.kind == Entry::Kind::list ? "" : ".\nA list reads [30, 60].";
  if (kind == Kind::flag || kind == Kind::integer || kind == Kind::real) {
    return text != nullptr && parse(option, *text) ? ".\nLeave the quotes out." : "";
  }
  if (kind == Kind::parsed && std::holds_alternative<bool>(entry.value)) return "";
  const auto is_text = [](const Entry& one) {
    return std::holds_alternative<std::string>(one.value);
  };
  if (entry.kind == Entry::Kind::list) {
    if (option.joins_list) return "";
    if (kind != Kind::texts && kind != Kind::paths) return ".\nGive one text, without brackets.";
    if (std::ranges::all_of(entry.items, is_text)) return "";
  }
  return text == nullptr ? ".\nPut text in quotes." : "";
}

void read_entry(const fs::path& path, const Entry& entry, Layer& layer) {
  const auto refuse = [&](const std::string& message) {
    reject("{}, line {}: {}", path.string(), entry.line, message);
  };
  const std::string name = with_dashes(entry.key);
  const Option* const negated = find_negated_flag(name);
  const Option* const option = negated != nullptr ? negated : find_option(name);
  if (option == nullptr || entry.kind == Entry::Kind::table) return refuse(describe_unknown(entry));
  if (!option->applies_to(in_train)) return refuse(key_of(name) + " does not apply to training");
  if (option->name == "config") return refuse("a config file cannot name another");
  if (layer.contains(option)) return refuse(key_of(option->name) + " is given twice");
  if (layer.has(option->excludes)) {
    return refuse(fmt::format("{} and {} exclude each other.\nGive only one of them.", entry.key,
                              key_of(option->excludes)));
  }
  std::optional<Value> value = value_of(*option, entry);
  if (!value || !takes(*option, *value)) {
    return refuse(fmt::format("{}: expected {}, found {:.60}{}", entry.key,
                              describe_values(*option), spell(entry), advise(*option, entry)));
  }
  if (negated != nullptr) value = !std::get<bool>(*value);
  layer[option] = with_paths(*option, with_safe_urls(*option, *std::move(value)),
                             [&](const fs::path& given) { return path.parent_path() / given; });
}

/// A run whose config.toml is past a limit could be neither evaluated nor repeated.
void require_readable(const std::string& text) {
  try {
    if (text.size() > most_mib << 20U) {
      reject("config.toml would be larger than {} MiB", most_mib);
    }
    io::parse_toml(text, "config.toml");
  } catch (const InputError& error) {
    reject("a run cannot keep so many paths: {}.\nGive their folder, or a pattern in quotes.",
           error.what());
  }
}

}  // namespace

Layer read_config(const fs::path& path) {
  const std::optional<std::string> text = io::read_text_file(path, most_mib << 20U);
  if (!text) {
    reject("{} is larger than {} MiB, the limit for a config file", path.string(), most_mib);
  }
  const Entry top =
      io::parse_toml(*text, path.string(),
                     "A config file is TOML, with lines such as model = \"cnn\" and lr = 0.002.");
  Layer layer;
  for (const Entry& entry : top.items) read_entry(path, entry, layer);
  return layer;
}

std::string format_value(const Value& value) {
  return std::visit(Spelling{}, value);
}

std::string format_config(const Layer& values, const Layer& beside) {
  std::string text =
      fmt::format("# Lockstep {}. Give this file to --config to repeat the run.\n", version());
  for (const OptionGroup& group : option_groups()) {
    std::string heading = fmt::format("\n# {}\n", group.title);
    for (const Option& option : group.options) {
      if (option.scope == Scope::launch || !values.contains(&option)) continue;
      Value value = with_paths(option, values.at(&option),
                               [](const fs::path& path) { return fs::absolute(path); });
      if (option.kind() == Kind::paths) {
        const auto paths = std::get<std::vector<std::string>>(value);
        if (paths.size() == 1) value = paths.front();
      }
      if (beside.contains(&option)) value = beside.at(&option);
      text += std::exchange(heading, "");
      text += fmt::format("{} = {}\n", key_of(option.name), format_value(value));
    }
  }
  require_readable(text);
  return text;
}

}  // namespace lockstep::app
