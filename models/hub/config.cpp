#include "models/hub/config.hpp"

#include <cmath>

#include "core/fail.hpp"

namespace lockstep::models::hub {
namespace {

using Json = nlohmann::json;

/// Json::dump would overflow the stack for a deeply nested value.
std::string shown(const Json& value) {
  if (value.is_structured()) return value.is_object() ? "{...}" : "[...]";
  return fmt::format("{:.60}", value.dump(-1, ' ', /*ensure_ascii=*/true));
}

}  // namespace

const Json& Config::at(const char* key) const {
  static const Json none;
  const auto found = object_.find(key);
  return found == object_.end() ? none : *found;
}

Config Config::part(const char* key) const {
  if (has(key) && !at(key).is_object()) refuse(key, "an object");
  return Config(at(key));
}

bool Config::flag(const char* key, bool fallback) const {
  if (!has(key)) return fallback;
  if (!at(key).is_boolean()) refuse(key, "true or false");
  return at(key).get<bool>();
}

std::int64_t Config::integer(const char* key, Bounds bounds,
                             std::optional<std::int64_t> fallback) const {
  if (!has(key) && fallback) return *fallback;
  const double number = at(key).is_number() ? at(key).get<double>() : std::nan("");
  if (number != std::floor(number) || number < static_cast<double>(bounds.least) ||
      number > static_cast<double>(bounds.most)) {
    refuse(key, fmt::format("a whole number from {} to {}", bounds.least, bounds.most));
  }
  return static_cast<std::int64_t>(number);
}

double Config::positive(const char* key, std::optional<double> fallback) const {
  if (!has(key) && fallback) return *fallback;
  const double number = at(key).is_number() ? at(key).get<double>() : 0;
  if (number < 1e-30 || number > 1e30) refuse(key, "a number above 0");
  return number;
}

float Config::probability(const char* key, float fallback) const {
  if (!has(key)) return fallback;
  const double number = at(key).is_number() ? at(key).get<double>() : -1;
  if (number < 0 || number >= 1) refuse(key, "a number from 0 to below 1");
  return static_cast<float>(number);
}

std::string Config::text(const char* key, std::string_view fallback) const {
  if (!has(key)) return std::string(fallback);
  if (!at(key).is_string()) refuse(key, "a string");
  return at(key).get<std::string>();
}

void Config::require(const char* key, const Json& only) const {
  if (has(key) && at(key) != only) refuse_unsupported(key);
}

void Config::refuse_unsupported(const char* key) const {
  reject(
      "{} = {} is not supported.\nExport the model from PyTorch as a .pt2 file, or train it from "
      "Python with lockstep.fit.",
      key, shown(at(key)));
}

void Config::refuse(const char* key, std::string_view expected) const {
  if (!has(key)) reject("it lacks {}, which is {}", key, expected);
  reject("{}: expected {}, found {}", key, expected, shown(at(key)));
}

}  // namespace lockstep::models::hub
