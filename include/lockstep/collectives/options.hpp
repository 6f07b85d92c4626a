// Reads a communicator's settings back, for a program that changes only some of them. lockstep.hpp
// does not include it.
#pragma once

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/core/api.hpp>

namespace lockstep {

/// What `configure` was last given.
LOCKSTEP_API CommunicatorOptions options_of(Communicator& communicator);

}  // namespace lockstep
