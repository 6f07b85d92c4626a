// What `run` knows of the process that it owns. Signals and the exit code belong to a process and
// not to a rank, so this is the library's only global state.
#pragma once

namespace lockstep::process {

/// Installs the signal handlers. Only `run` calls it.
void take_over();
/// Whether it has been called.
bool is_ours();

/// Whether the latest `fit` stopped before its end.
bool work_is_left();
void set_work_left(bool left);

}  // namespace lockstep::process
