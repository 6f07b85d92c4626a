#pragma once

#include <chrono>

#include <lockstep/collectives/communicator.hpp>

namespace lockstep::collectives {

/// As `Communicator::world`, with this timeout from MPI's own start on.
Communicator join_world(std::chrono::milliseconds timeout);

}  // namespace lockstep::collectives
