// What `run` knows of the process that it owns. Signals and the exit code belong to a process and
// not to a rank, so this state is global.
#pragma once

#include <cstdint>

namespace lockstep::process {

/// Whether `run` owns the process, and so has installed the signal handlers.
bool is_owned();

/// How the latest `fit` ended, which decides the exit code.
enum class LastFit : std::uint8_t {
  /// It left nothing that the same command could go on with.
  done,
  /// It saved and stopped where the program had told it to.
  paused,
  /// It saved and stopped on a request from outside, so the process should end.
  interrupted,
  /// It stopped on such a request, but had no folder to save in.
  lost,
};
void set_last_fit(LastFit outcome);

/// Throws Stopped if the latest `fit` was interrupted, and Error if its work was lost.
void throw_if_interrupted();

}  // namespace lockstep::process
