// Seeded trials of whole jobs. All ranks draw the same calls. Each draws for itself where its
// elements lie, whether it starts a call or blocks in it, in which order it waits, and its delays.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

#include "collectives/threads/thread_job.hpp"

namespace lockstep::test {

/// Runs `calls` collectives of every kind, type and reduction on whole numbers, for which any order
/// of additions is exact. A wrong element throws.
void run_trial(Communicator& world, Collective collective, std::uint32_t seed, int calls);

/// From a letter for each rank, such as "aab" for two ranks on host a and one on host b.
collectives::ThreadCluster cluster_of(const std::string& letters);

/// Clusters of 1 to 9 ranks: on one host, one on each, and in equal, unequal and scattered groups.
std::vector<std::string> layouts();

/// Runs trials on threads with every algorithm, with and without shared memory.
void run_trials_on_threads(const std::string& layout, int calls);

}  // namespace lockstep::test
