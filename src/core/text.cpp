#include "core/text.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cctype>
#include <cerrno>
#include <numeric>
#include <system_error>
#include <utility>
#include <vector>

#include <fmt/ranges.h>

#include <lockstep/core/spelling.hpp>

namespace lockstep {
namespace {

std::atomic<MessageFilter> message_filter = nullptr;

/// Levenshtein's distance: how many letters must be added, removed or replaced.
std::size_t distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replaced = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string format_bytes(std::size_t bytes) {
  if (bytes < 1024) return plural(static_cast<std::int64_t>(bytes), "byte");
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double size = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; size >= 1024; ++unit) size /= 1024;
  return fmt::format("{:.1f} {}", size, units.at(unit));
}

std::string format_count(std::int64_t count) {
  return fmt::format("{}{}", count < 0 ? "-" : "", fmt::group_digits(count < 0 ? -count : count));
}

std::string plural(std::int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

std::string format_list(std::span<const std::string> items, std::size_t most) {
  if (items.size() <= 1) return items.empty() ? "" : items.front();
  if (items.size() > most) {
    return fmt::format("{} and {} more", fmt::join(items.first(most), ", "), items.size() - most);
  }
  return fmt::format("{} and {}", fmt::join(items.first(items.size() - 1), ", "), items.back());
}

std::string printable(std::string_view text, std::string_view kept) {
  std::string shown;
  for (std::size_t index = 0; index < text.size(); ++index) {
    const auto byte = static_cast<unsigned char>(text[index]);
    const auto next = static_cast<unsigned char>(index + 1 < text.size() ? text[index + 1] : 0);
    // UTF-8 writes the second set of controls, U+0080 to U+009F, in two bytes.
    if (byte == 0xC2 && next >= 0x80 && next <= 0x9F) {
      shown += fmt::format("\\u{:04x}", next);
      ++index;
    } else if ((byte < ' ' || byte == 0x7F) && kept.find(text[index]) == std::string_view::npos) {
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += text[index];
    }
  }
  return shown;
}

std::string describe_errno() {
  return std::generic_category().message(errno);
}

std::optional<std::string> closest(std::string_view typed, std::span<const std::string> names) {
  std::string word(typed);
  for (char& letter : word) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  std::optional<std::string> best;
  std::size_t least = (word.size() + 1) / 3 + 1;
  for (const std::string& name : names) {
    // So a word of megabytes costs no more than a short one.
    if (word.size() >= name.size() + least) continue;
    const bool abbreviates = word.size() >= 3 && name.starts_with(word);
    const std::size_t edits = std::min(distance(word, name), abbreviates ? 1 : least);
    if (edits < least) {
      least = edits;
      best = name;
    }
  }
  return best;
}

std::string name_of_rank(std::span<const std::string> hosts, std::int64_t rank) {
  return fmt::format("rank {} ({})", rank, hosts[rank]);
}

std::string shell_quote(std::string_view text) {
  constexpr std::string_view plain =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+,-./:=@_";
  if (!text.empty() && text.find_first_not_of(plain) == text.npos) return std::string(text);
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return word + '\'';
}

void set_message_filter(MessageFilter filter) {
  message_filter = filter;
}

bool displays_unchanged(std::string_view message) {
  const bool filtered = message_filter != nullptr;
  return std::ranges::all_of(message, [&](char letter) {
    return letter >= ' ' && letter <= '~' && !(filtered && letter == '`');
  });
}

std::string for_display(std::string_view message) {
  const MessageFilter filter = message_filter;
  return printable(filter != nullptr ? filter(message) : std::string(message), "\n\t");
}

}  // namespace lockstep
