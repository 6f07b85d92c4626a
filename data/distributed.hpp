// How ranks wait for each other's slow work, such as indexing files or writing to a disk.
//
// A rank that simply entered a collective while another still worked would run into the timeout.
// Here the working ranks join a small all-gather four times a second, so the job ends only if one
// of them stops making progress. The same rounds carry the results and the errors: if one rank's
// work throws an InputError or another Error, all ranks throw that one. All ranks make each call
// together.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/data/peers.hpp>

namespace lockstep::data {

/// Long work calls this often, such as once a record, to show that it makes progress. Most calls
/// only read the clock. It throws if another rank's work has failed.
using Heartbeat = std::function<void()>;

/// Runs `work` on every rank, and returns all the results in the order of the ranks.
std::vector<std::string> on_each_rank(const Peers& peers,
                                      const std::function<std::string(const Heartbeat&)>& work);

/// Runs task `i` on the rank `owners[i]` alone, and returns all the results on every rank.
std::vector<std::string> share_tasks(
    const Peers& peers, std::span<const int> owners,
    const std::function<std::string(std::size_t task, const Heartbeat&)>& work);

/// Runs `work` on the first rank of each host, and returns its result on all ranks of that host.
/// `view` stands for all that the result depends on, such as the paths that a rank was given. Ranks
/// with different views do not work for each other.
std::string once_per_host(const Peers& peers, std::string_view view,
                          const std::function<std::string(const Heartbeat&)>& work);

/// Returns the rank for a task. Tasks go round-robin to the `readers`, or to all ranks if that is
/// empty.
int owner_of(std::size_t task, std::span<const int> readers, const Peers& peers);

}  // namespace lockstep::data
