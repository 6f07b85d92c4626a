#pragma once

#include <optional>
#include <string>

namespace lockstep::collectives {

/// If the environment says that a launcher has started several processes, the message for one of
/// them that MPI then finds to be alone. It must be asked before MPI starts, which changes it.
std::optional<std::string> complaint_if_alone();

/// Sets the defaults of an MPI that is about to start. The user's own settings win.
void prepare_mpi();

/// Whether srun has started this process with neither PMIx nor PMI-2, by which MPI finds the
/// others.
bool srun_keeps_ranks_apart();

}  // namespace lockstep::collectives
