#pragma once

#include <chrono>

namespace lockstep::collectives {

/// Ends the mpirun, or mpirun's daemon, that started this process, unless it ends by itself in
/// time. Cut off from another host, both would wait for TCP to give up, a quarter of an hour later.
/// It returns at once, and does nothing under other launchers than Open MPI's.
void end_launcher_after(std::chrono::milliseconds grace);

}  // namespace lockstep::collectives
