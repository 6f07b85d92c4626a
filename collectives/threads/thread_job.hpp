#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

namespace lockstep::collectives {

/// A cluster that threads simulate.
struct ThreadCluster {
  /// The host name of every rank. Only ranks with one name share memory.
  std::vector<std::string> hosts;
  /// The most that the ranks of a host may map at once.
  std::size_t shared_bytes = std::numeric_limits<std::size_t>::max();
  /// How many of the lowest ranks claim that their fabric is RDMA.
  int rdma_ranks = 0;
};

/// Does what the public `run_on_threads` does, on several simulated hosts.
void run_on_threads(const ThreadCluster& cluster, const std::function<void(Communicator&)>& body);

}  // namespace lockstep::collectives
