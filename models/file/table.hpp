// Reads the values of a model file's TOML tables, with errors that give the file and the line.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "io/toml.hpp"

namespace lockstep::models {

/// A line of a model file. A built-in model has no file, and its errors have no location.
struct Location {
  std::string file;
  std::int64_t line = 0;

  /// Throws an InputError that begins with the file and the line.
  template <class... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> message, Args&&... args) const {
    const std::string prefix = file.empty() ? "" : fmt::format("{}, line {}: ", file, line);
    reject("{}{}", prefix, fmt::format(message, std::forward<Args>(args)...));
  }
};

using Entry = io::TomlEntry;

/// The least and the most that a whole number may be.
struct Bounds {
  std::int64_t least = 0;
  std::int64_t most = 0;
};

/// The bounds of units, channels, tokens and the like.
inline constexpr Bounds any_size{1, std::int64_t{1} << 20};
/// The limit on a file's layers, with each block expanded.
inline constexpr std::int64_t most_layers = 2000;

/// Gives a table's values by key, each checked for its type and range. A key counts as known once
/// it has been asked for. A key without a fallback is required.
class Table {
 public:
  Table(const Entry& entry, std::string file) : entry_(entry), file_(std::move(file)) {}

  bool has(std::string_view key) { return find(key) != nullptr; }
  /// Whether the key holds tables. Asking this does not make the key known.
  bool has_tables(std::string_view key) const;
  /// Whether the key holds text, or a list that begins with text.
  bool has_text(std::string_view key);
  /// Whether the value is the given word. Other text is refused, and a number is left to be read.
  bool says(std::string_view key, std::string_view word);

  bool flag(std::string_view key, bool fallback);
  std::int64_t integer(std::string_view key, Bounds bounds,
                       std::optional<std::int64_t> fallback = {});
  float real(std::string_view key, float least, float most, std::optional<float> fallback = {});
  std::optional<std::string> text(std::string_view key);
  /// Returns the index of the value among `words`.
  std::optional<std::size_t> choice(std::string_view key, std::span<const std::string> words);

  /// Reads a list, whose length must be within `count`.
  std::vector<std::int64_t> integers(std::string_view key, Bounds bounds, Bounds count,
                                     const std::optional<std::vector<std::int64_t>>& fallback = {});
  /// These read one number, or a list with one for each of at most `axes`.
  std::vector<std::int64_t> each(std::string_view key, Bounds bounds, std::int64_t axes,
                                 std::optional<std::int64_t> fallback = {});
  /// Empty without the key.
  std::vector<double> reals(std::string_view key, double least, double most, std::int64_t axes);
  /// Empty without the key. An item of the list may be a pair, and a number stands for both halves.
  std::vector<std::pair<std::int64_t, std::int64_t>> pairs(std::string_view key, Bounds bounds,
                                                           std::int64_t axes);
  /// Reads a list of texts, or a single text.
  std::vector<std::string> texts(std::string_view key);
  std::vector<Table> tables(std::string_view key);

  /// Requires exactly one of these keys.
  void require_one_of(std::initializer_list<std::string_view> keys);
  /// Refuses unknown keys, and then missing ones. In that order, a misspelt key gets a suggestion.
  void finish() const;

  /// Returns the line of the key, or that of the table if the key is absent.
  Location location(std::string_view key = {}) const;

 private:
  const Entry* find(std::string_view key, bool required = false);
  std::int64_t integer_of(std::string_view key, const Entry& entry, Bounds bounds) const;
  double real_of(std::string_view key, const Entry& entry, double least, double most) const;
  /// The items of a list, or the entry itself if it is no list.
  std::span<const Entry> items_of(std::string_view key, const Entry* entry,
                                  std::int64_t most) const;
  std::string text_of(std::string_view key, const Entry& entry) const;
  [[noreturn]] void refuse(std::string_view key, const Entry& found,
                           std::string_view expected) const;

  const Entry& entry_;
  std::string file_;
  std::vector<std::string> known_;
  /// The required keys that are not there, in quotes.
  std::vector<std::string> missing_;
};

}  // namespace lockstep::models
