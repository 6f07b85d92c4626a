#include "core/cache_folder.hpp"

#include <cstdlib>
#include <utility>

namespace lockstep {

std::optional<std::filesystem::path> cache_folder() {
  for (const auto& [variable, below] : {std::pair{"LOCKSTEP_CACHE", ""},
                                        {"XDG_CACHE_HOME", "lockstep"},
                                        {"HOME", ".cache/lockstep"}}) {
    const char* const folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return std::filesystem::path(folder) / below;
  }
  return std::nullopt;
}

}  // namespace lockstep
