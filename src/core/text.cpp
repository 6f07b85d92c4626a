#include "core/text.hpp"

#include <array>
#include <cerrno>
#include <system_error>

#include <fmt/ranges.h>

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

std::string describe_errno() {
  return std::generic_category().message(errno);
}

}  // namespace lockstep
