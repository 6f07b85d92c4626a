#pragma once

#include <chrono>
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

/// How much longer than the timeout this rank waits for MPI to start. The ranks cannot agree on a
/// message yet, so the lowest gives up first, and the launcher ends the others before they speak.
std::chrono::seconds stagger_of_start();

/// The message of a rank for which MPI has not started in time.
std::string describe_failed_start(std::chrono::milliseconds timeout);

}  // namespace lockstep::collectives
