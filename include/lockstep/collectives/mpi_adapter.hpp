// For a program that uses MPI itself. No other header of Lockstep includes this one.
#pragma once

#include <chrono>

#include <mpi.h>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/core/api.hpp>

namespace lockstep {

/// Makes a communicator from `ranks`, whose members all call this together. It works on duplicates,
/// so its messages match none of the program's, and it never ends MPI. It needs no `finalize`, and
/// may be destroyed before or after MPI_Finalize. Below MPI_THREAD_MULTIPLE, only its caller's
/// thread calls MPI.
///
/// A rank that is busy with the program's own work may reach a collective up to `lateness` after
/// the others. The shorter timeout holds during `fit`, and once a rank has destroyed its
/// communicator.
LOCKSTEP_API Communicator adopt(MPI_Comm ranks,
                                std::chrono::milliseconds lateness = std::chrono::hours(24));

}  // namespace lockstep
