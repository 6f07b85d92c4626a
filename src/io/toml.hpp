// The reader behind config files and model files.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace lockstep::io {

/// A value of a TOML document, with its line.
struct TomlEntry {
  enum class Kind : std::uint8_t { scalar, list, table };

  /// The key as it was typed. It is empty for an item of a list.
  std::string key;
  std::int64_t line = 0;
  Kind kind = Kind::scalar;
  /// A date or a time is none of these.
  std::variant<std::monostate, bool, std::int64_t, double, std::string> value;
  std::vector<TomlEntry> items;
};

/// Returns the top table. Throws InputError "NAME, line N: ..." for a text that nests more than 16
/// deep, or has more than 20,000 keys, lists and tables or 250,000 items. `advice` follows a
/// mistake of syntax.
TomlEntry parse_toml(std::string_view text, std::string_view name, std::string_view advice = {});

/// One line from which `parse_toml` gets these bytes back. TOML's strings are UTF-8 and a path need
/// not be, so other bytes become a table such as { percent_encoded = "caf%E9.csv" }.
std::string quote_toml(std::string_view bytes);

}  // namespace lockstep::io
