#pragma once

#include <chrono>

#include <lockstep/collectives/communicator.hpp>

namespace lockstep::collectives {

/// Does what `Communicator::world` does, but `timeout` also limits the start of MPI.
Communicator join_world(std::chrono::milliseconds timeout);

}  // namespace lockstep::collectives
