// The ASCII of URLs, headers and settings, which no locale may change.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>

#include "core/ascii.hpp"

namespace lockstep::io::remote {

/// Whether the text is not empty, and has only letters, digits and `others`.
inline bool is_word(std::string_view text, std::string_view others = "") {
  return !text.empty() && std::ranges::all_of(text, [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           others.find(c) != others.npos;
  });
}

/// Returns the text before the first `end`, or all of it, and leaves what follows in `text`.
inline std::string_view take_until(std::string_view& text, char end) {
  const std::string_view taken = text.substr(0, text.find(end));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

/// Parses a whole number from 0 to 2^60, so that a few of them can be added.
inline std::optional<std::int64_t> parse_count(std::string_view text, int base = 10) {
  std::uint64_t count = 0;
  const char* const end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, count, base);
  if (error != std::errc() || stop != end || count > std::uint64_t{1} << 60U) return std::nullopt;
  return static_cast<std::int64_t>(count);
}

}  // namespace lockstep::io::remote
