// Runs a command under a time limit.
#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace lockstep::app::checks {

struct Child {
  /// The first word is looked up on PATH.
  std::vector<std::string> command;
  /// All of it, as NAME=VALUE.
  std::vector<std::string> environment;
  /// The file for its stdout and stderr. Unlike a pipe, a file is not held open by its orphans.
  std::filesystem::path log;
};

/// The exit code of a command that could not be started. The log's first line says why.
inline constexpr int cannot_start = 127;

/// Has the kernel kill this process when its parent ends, so that a hung one does not keep a GPU.
/// Returns whether that was granted.
bool die_with_parent();

/// Returns the exit code, or 128 plus the signal that ended it. Once the limit has passed or
/// `is_interrupted`, it ends the child's process group, and returns nothing. The child dies with
/// this process. Throws InputError if no process can be made.
std::optional<int> run_child(Child child, std::chrono::milliseconds limit,
                             const std::function<bool()>& is_interrupted);

}  // namespace lockstep::app::checks
