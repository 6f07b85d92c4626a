// What the operating system and the environment tell a process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

namespace lockstep {

/// How much more memory this host's processes could use, within the limits of the control groups
/// that a container or a SLURM job sets.
std::size_t available_host_memory();

/// Where Lockstep keeps what it can make again: $LOCKSTEP_CACHE, or else $XDG_CACHE_HOME/lockstep
/// or ~/.cache/lockstep. It need not exist yet. There is none if no such variable is set.
std::optional<std::filesystem::path> cache_folder();

/// The value of an environment variable, if it is set to a whole number.
std::optional<std::int64_t> number_in_environment(const char* variable);

/// One number of a process's /proc/PID/status, such as "PPid:", or "VmHWM:" in KiB.
std::optional<std::int64_t> process_status(std::int64_t pid, std::string_view field);

}  // namespace lockstep
