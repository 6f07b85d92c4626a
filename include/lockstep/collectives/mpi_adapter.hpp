// For a program that uses MPI itself. No other header of Lockstep includes this one.
#pragma once

#include <mpi.h>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/core/api.hpp>

namespace lockstep {

/// A communicator of the ranks of `ranks`, which all call this together. It works on duplicates,
/// so its messages meet none of the program's, and its `finalize` leaves MPI running. Below
/// MPI_THREAD_MULTIPLE it has no watchdog and no progress thread.
LOCKSTEP_API Communicator adopt(MPI_Comm ranks);

}  // namespace lockstep
