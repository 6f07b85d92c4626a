#include "core/system.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <limits>
#include <optional>
#include <string>
#include <utility>

#include <lockstep/core/version.hpp>

namespace lockstep {
namespace {

constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

/// The number after the word `key` in a file, or the file's first number if there is no key.
std::optional<std::size_t> number_in(const std::filesystem::path& path, std::string_view key = {}) {
  std::ifstream file(path);
  for (std::string word; word != key && file >> word;) {
  }
  std::size_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

/// The kernel can take file caches back, so only anonymous and shared memory count as used.
std::size_t room_in(const std::filesystem::path& group) {
  const std::size_t limit = number_in(group / "memory.max").value_or(unlimited);
  const std::size_t used = number_in(group / "memory.stat", "anon").value_or(0) +
                           number_in(group / "memory.stat", "shmem").value_or(0);
  return limit - std::min(limit, used);
}

}  // namespace

std::size_t available_host_memory() {
  std::size_t room = number_in("/proc/meminfo", "MemAvailable:").value_or(unlimited / 1024) * 1024;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    if (!line.starts_with("0::/")) continue;
    std::filesystem::path group = "/sys/fs/cgroup";
    room = std::min(room, room_in(group));
    for (const auto& part : std::filesystem::path(line.substr(4))) {
      room = std::min(room, room_in(group /= part));
    }
  }
  return room;
}

std::optional<std::filesystem::path> cache_folder() {
  for (const auto& [variable, below] : {std::pair{"LOCKSTEP_CACHE", ""},
                                        {"XDG_CACHE_HOME", "lockstep"},
                                        {"HOME", ".cache/lockstep"}}) {
    const char* const folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return std::filesystem::path(folder) / below;
  }
  return std::nullopt;
}

std::optional<std::int64_t> number_in_environment(const char* variable) {
  const char* const found = std::getenv(variable);
  const std::string_view text = found != nullptr ? found : "";
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::optional<std::int64_t> process_status(std::int64_t pid, std::string_view field) {
  return number_in("/proc/" + std::to_string(pid) + "/status", field);
}

std::string_view version() {
  return LOCKSTEP_VERSION;
}

}  // namespace lockstep
