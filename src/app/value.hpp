#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "app/options.hpp"

namespace lockstep::app {

/// An option's value, in TOML's types. Paths and durations are text.
using Value = std::variant<bool, std::int64_t, double, std::string, std::vector<std::int64_t>,
                           std::vector<std::string>>;

/// The values that one source gives, such as the command line or a recipe.
using Layer = std::map<const Option*, Value>;

/// Reads a value as it is typed. Empty unless the option takes it. Zeros separate paths.
std::optional<Value> parse(const Option& option, std::string_view text);

/// Whether a value has the option's type, and is within its bounds or among its choices.
bool takes(const Option& option, const Value& value);

/// What the option takes, such as "a whole number from 1 to 1024".
std::string describe_values(const Option& option);

/// The value with `change` applied to each path in it. A name among the choices is no path.
Value with_paths(const Option& option, Value value,
                 std::filesystem::path (*change)(const std::filesystem::path&));
/// The same with `folder` in front of each relative path.
Value with_paths_from(const Option& option, Value value, const std::filesystem::path& folder);

/// Puts a value that the option takes into its field.
void store(const Option& option, const Value& value, Settings& settings);

}  // namespace lockstep::app
