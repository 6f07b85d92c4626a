// The values of options between typing and `Settings`: parsed and checked, but still in the types
// of TOML, so that they can be merged, compared between ranks and written to config.toml.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "app/options.hpp"

namespace lockstep::app {

/// Paths, and the values of an option that has a `Parser`, are text.
using Value = std::variant<bool, std::int64_t, double, std::string, std::vector<std::int64_t>,
                           std::vector<std::string>>;

/// The values that one source gives, such as the command line, a config file or a recipe.
struct Layer : std::map<const Option*, Value> {
  using map::map;

  bool has(std::string_view name) const { return contains(find_option(name)); }
  void set(std::string_view name, const Value& value) { (*this)[find_option(name)] = value; }
  /// Returns zero or an empty value if the layer lacks the option.
  template <class T = std::string>
  T get(std::string_view name) const {
    return has(name) ? std::get<T>(at(find_option(name))) : T();
  }
};

inline constexpr std::string_view valid_durations =
    "a duration such as 90s, 15m, 2h or 01:30:00, from 0.1s to 8760h";
std::optional<std::chrono::milliseconds> parse_duration(std::string_view text);
std::optional<std::int64_t> parse_integer(std::string_view text, const Bounds& bounds);
/// Parses numbers with commas between them.
std::optional<std::vector<double>> parse_reals(std::string_view text, const Bounds& bounds);

/// Parses a value as it is typed, with NUL between paths. Returns nothing if the option refuses it.
std::optional<Value> parse(const Option& option, std::string_view text);
/// Whether a value has the option's type, and is within its bounds or among its choices.
bool takes(const Option& option, const Value& value);
/// Says what the option takes, such as "a whole number from 1 to 1024".
std::string describe_values(const Option& option);

/// Applies `change` to each path in the value. A built-in name is no path.
Value with_paths(const Option& option, Value value,
                 const std::function<std::filesystem::path(const std::filesystem::path&)>& change);

/// Takes the secrets out of a value's URLs. It refuses a URL where the option needs a disk.
Value with_safe_urls(const Option& option, Value value);

/// Puts a value that the option takes into its member of the settings.
void store(const Option& option, const Value& value, Settings& settings);

}  // namespace lockstep::app
