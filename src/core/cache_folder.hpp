#pragma once

#include <filesystem>
#include <optional>

namespace lockstep {

/// Where Lockstep keeps what it can make again: $LOCKSTEP_CACHE, or else $XDG_CACHE_HOME/lockstep
/// or ~/.cache/lockstep. It need not exist yet. There is none if no such variable is set.
std::optional<std::filesystem::path> cache_folder();

}  // namespace lockstep
