// For a program that uses MPI itself. No other header of Lockstep includes this one.
#pragma once

#include <chrono>

#include <mpi.h>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/core/api.hpp>

namespace lockstep {

/// A communicator of the ranks of `ranks`, which all call this together. It works on duplicates, so
/// its messages meet none of the program's, and it never ends MPI. It needs no `finalize`, and may
/// be destroyed before or after MPI_Finalize. Below MPI_THREAD_MULTIPLE, only its caller's thread
/// calls MPI.
///
/// A rank may come to a call as much as `lateness` after the others, as from work of its own. The
/// timeout holds in the course of `fit`, and once a rank has let go of the communicator.
LOCKSTEP_API Communicator adopt(MPI_Comm ranks,
                                std::chrono::milliseconds lateness = std::chrono::hours(24));

}  // namespace lockstep
