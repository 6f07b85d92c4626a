// Finds the network that MPI really uses between hosts. It is often not the fastest that a host
// has: where Open MPI cannot drive an InfiniBand adapter, it takes TCP without a word.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "collectives/job.hpp"

namespace lockstep::collectives {

/// Whether Open MPI has chosen a component of a framework, such as "ucx" of "pml".
using HasComponent = std::function<bool(const std::string& framework, const std::string& name)>;

/// Asks the running Open MPI.
bool mpi_has_component(const std::string& framework, const std::string& name);

/// Describes this process's fabric, once MPI has started. `root` is the folder with /proc and /sys.
Fabric find_fabric(const HasComponent& has_component, const std::filesystem::path& root = "/");

}  // namespace lockstep::collectives
