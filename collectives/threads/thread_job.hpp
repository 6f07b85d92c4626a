#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

namespace lockstep::collectives {

/// A cluster for threads to stand in for.
struct ThreadCluster {
  /// The host name of every rank. Only ranks with one name share memory.
  std::vector<std::string> hosts;
  /// The most that the ranks of a host may map at once.
  std::size_t shared_bytes = std::numeric_limits<std::size_t>::max();
};

/// As the public `run_on_threads`.
void run_on_threads(const ThreadCluster& cluster, const std::function<void(Communicator&)>& body);

}  // namespace lockstep::collectives
