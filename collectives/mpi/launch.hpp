#pragma once

#include <optional>
#include <string>

namespace lockstep::collectives {

/// If the environment says that a launcher has started several processes, the message for one of
/// them that MPI then finds to be alone. It must be asked before MPI starts, which changes it.
std::optional<std::string> complaint_if_alone();

}  // namespace lockstep::collectives
