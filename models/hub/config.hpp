// Reads the config.json of transformers. A key that it does not know is one that transformers
// ignores too, for these families.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

#include "models/file/architecture.hpp"

namespace lockstep::models::hub {

/// Gives an object's values by key, each checked for its type and range. A null is as good as no
/// key, and a key without a fallback is required. It throws InputErrors without the file's name.
class Config {
 public:
  /// The object must outlive it.
  explicit Config(const nlohmann::json& object) : object_(object) {}

  bool has(const char* key) const { return !at(key).is_null(); }
  const nlohmann::json& at(const char* key) const;
  /// Returns an object within this one.
  Config part(const char* key) const;

  bool flag(const char* key, bool fallback) const;
  std::int64_t integer(const char* key, Bounds bounds,
                       std::optional<std::int64_t> fallback = {}) const;
  double positive(const char* key, std::optional<double> fallback = {}) const;
  /// From 0 to below 1.
  float probability(const char* key, float fallback) const;
  std::string text(const char* key, std::string_view fallback) const;

  /// Refuses any other value of the key than this one.
  void require(const char* key, const nlohmann::json& only) const;
  [[noreturn]] void refuse_unsupported(const char* key) const;

 private:
  [[noreturn]] void refuse(const char* key, std::string_view expected) const;

  const nlohmann::json& object_;
};

/// Sets the rotary frequencies and scale of a size whose head width and context are known.
void read_rotary(const Config& config, LlamaSize& size);

}  // namespace lockstep::models::hub
