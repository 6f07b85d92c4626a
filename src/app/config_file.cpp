#include "app/config_file.hpp"

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <sstream>
#include <system_error>
#include <utility>

#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <lockstep/core/error.hpp>
#include <lockstep/core/spelling.hpp>
#include <lockstep/core/version.hpp>

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;

/// A shell may have expanded a pattern into thousands of paths.
constexpr std::size_t most_bytes = 4096 * 1024;

std::string replaced(std::string_view name, char from, char to) {
  std::string result(name);
  std::replace(result.begin(), result.end(), from, to);
  return result;
}

std::string key_of(std::string_view name) {
  return replaced(name, '-', '_');
}

std::string read_text(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text(most_bytes + 1, '\0');
  file.read(text.data(), std::ssize(text));
  if (!file.is_open() || file.bad()) {
    const std::string cause = std::generic_category().message(errno);
    throw InputError(
        fmt::format("cannot read {}: {}.\nGive --config a TOML file, such as a run's config.toml.",
                    path.string(), cause));
  }
  text.resize(static_cast<std::size_t>(file.gcount()));
  if (text.size() > most_bytes) {
    throw InputError(fmt::format("{} is larger than {} KiB, which is too much for a config file",
                                 path.string(), most_bytes / 1024));
  }
  return text;
}

[[noreturn]] void reject_at(const fs::path& path, const toml::source_region& place,
                            std::string_view message) {
  throw InputError(fmt::format("{}, line {}: {}", path.string(), place.begin.line, message));
}

toml::table parse_file(const fs::path& path) {
  try {
    return toml::parse(read_text(path));
  } catch (const toml::parse_error& error) {
    reject_at(path, error.source(),
              fmt::format("{}.\nA config file is TOML in UTF-8, with lines such as "
                          "model = \"cnn\" and lr = 0.002.",
                          error.description()));
  }
}

template <class Node>
std::string spell(const Node& node) {
  std::ostringstream text;
  text << toml::toml_formatter(node, toml::format_flags::allow_unicode_strings);
  return text.str();
}

template <class T>
std::optional<Value> list_of(const toml::array& array) {
  std::vector<T> items;
  for (const toml::node& item : array) {
    if (!item.is<T>()) return std::nullopt;
    items.push_back(item.as<T>()->get());
  }
  return items;
}

std::optional<Value> value_of(const Option& option, const toml::node& node) {
  if (const auto* flag = node.as_boolean()) return flag->get();
  if (const auto* text = node.as_string()) {
    if (option.kind() == Kind::paths) return std::vector{text->get()};
    return option.kind() == Kind::texts ? parse(option, text->get()) : text->get();
  }
  if (const auto* real = node.as_floating_point()) return real->get();
  if (const auto* integer = node.as_integer()) {
    if (option.kind() == Kind::real) return static_cast<double>(integer->get());
    // Such as a column's index.
    if (option.kind() == Kind::texts || option.kind() == Kind::text) {
      return parse(option, std::to_string(integer->get()));
    }
    return integer->get();
  }
  if (!node.is_array()) return std::nullopt;
  return option.kind() == Kind::integers ? list_of<std::int64_t>(*node.as_array())
                                         : list_of<std::string>(*node.as_array());
}

std::string describe_unknown(std::string_view key, const toml::node& node) {
  if (node.is_table()) {
    return fmt::format("unknown table [{}].\nAll keys stand at the top level.", key);
  }
  const auto meant = closest(replaced(key, '_', '-'), option_names(in_train));
  return fmt::format("unknown key \"{}\".\n{}", key,
                     meant ? "Did you mean " + key_of(*meant) + "?"
                           : "The keys are the names of the options in --help.");
}

std::string describe_mismatch(std::string_view key, const Option& option, const toml::node& node) {
  const Kind kind = option.kind();
  const bool takes_text =
      kind == Kind::text || kind == Kind::path || kind == Kind::paths || kind == Kind::duration;
  std::string_view advice;
  if (node.is_string() && !takes_text) advice = ".\nLeave the quotes out.";
  if (!node.is_string() && takes_text) advice = ".\nPut text in quotes.";
  if (!node.is_array() && kind == Kind::integers) advice = ".\nA list reads [30, 60].";
  return fmt::format("{}: expected {}, found {:.60}{}", key, describe_values(option), spell(node),
                     advice);
}

void read_entry(const fs::path& path, const toml::key& key, const toml::node& node, Layer& layer) {
  const auto refuse = [&](const std::string& message) { reject_at(path, key.source(), message); };
  const std::string name = replaced(key, '_', '-');
  const Option* const flag = name.starts_with("no-") ? find_option(name.substr(3)) : nullptr;
  const bool negated = flag != nullptr && flag->kind() == Kind::flag;
  const Option* const option = negated ? flag : find_option(name);
  if (option == nullptr || node.is_table()) return refuse(describe_unknown(key, node));
  if (!option->applies_to(in_train)) return refuse(key_of(name) + " does not apply to training");
  if (option->name == "config") return refuse("a config file cannot name another");
  if (layer.contains(option)) return refuse(key_of(option->name) + " is given twice");
  if (layer.contains(find_option(option->rival))) {
    return refuse(fmt::format("{} and {} exclude each other.\nGive only one of them.", key.str(),
                              key_of(option->rival)));
  }
  std::optional<Value> value = value_of(*option, node);
  if (!value || !takes(*option, *value)) return refuse(describe_mismatch(key, *option, node));
  if (negated) value = !std::get<bool>(*value);
  layer[option] = with_paths_from(*option, *std::move(value), path.parent_path());
}

struct Spelling {
  std::string operator()(bool flag) const { return fmt::to_string(flag); }
  std::string operator()(std::int64_t integer) const { return fmt::to_string(integer); }
  /// The shortest digits that give the same number; toml++ would write 17.
  std::string operator()(double real) const {
    const std::string digits = fmt::to_string(real);
    return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
  }
  std::string operator()(const std::string& text) const { return spell(toml::value(text)); }
  template <class T>
  std::string operator()(const std::vector<T>& list) const {
    std::vector<std::string> items(list.size());
    std::transform(list.begin(), list.end(), items.begin(), *this);
    return fmt::format("[{}]", fmt::join(items, ", "));
  }
};

}  // namespace

Layer read_config(const fs::path& path) {
  const toml::table table = parse_file(path);
  Layer layer;
  for (const auto& [key, node] : table) read_entry(path, key, node, layer);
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
  return text;
}

}  // namespace lockstep::app
