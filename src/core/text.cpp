#include "core/text.hpp"

#include <array>
#include <cerrno>
#include <system_error>

#include <fmt/ranges.h>

#include <lockstep/core/spelling.hpp>

namespace lockstep {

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

}  // namespace lockstep
