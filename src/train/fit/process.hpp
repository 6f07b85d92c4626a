// What `run` knows of the process that it owns. Signals and the exit code belong to a process and
// not to a rank, so this state is global.
#pragma once

#include <cstdint>

namespace lockstep::process {

/// Installs the signal handlers. Only `run` calls it.
void take_over();
/// Whether it has been called.
bool is_ours();

/// What the latest `fit` has left to do.
enum class Work : std::uint8_t {
  none,
  /// It stopped where the program had told it to.
  paused,
  /// It was stopped from outside, so the process should end.
  halted,
  /// The same, but it had no folder to save in.
  abandoned,
};

constexpr const char* unfinished = "the run is not finished. Launch the same command to go on.";

Work work_left();
void set_work_left(Work work);
/// Throws Stopped if the latest `fit` was halted, and Error if it was abandoned.
void throw_if_halted();

}  // namespace lockstep::process
