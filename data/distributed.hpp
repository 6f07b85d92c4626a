// How ranks share the work of opening a data set. All ranks make each call together. If one rank's
// work throws an InputError, or another Error, all throw that same one.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/peers.hpp>

namespace lockstep::data {

/// Long work calls this often, say once a record. Several times a second it meets the other ranks,
/// so that the watchdog takes only a rank that is stuck for one. It throws if another rank failed.
using Heartbeat = std::function<void()>;

/// What `work` returns on every rank, by rank.
std::vector<std::string> on_each_rank(const Peers& peers,
                                      const std::function<std::string(const Heartbeat&)>& work);

/// What `work` returns for every task, by task. Task `i` runs on the rank `owners[i]` alone.
std::vector<std::string> share_tasks(
    const Peers& peers, std::span<const int> owners,
    const std::function<std::string(std::size_t task, const Heartbeat&)>& work);

/// A rank for a task, so that tasks are dealt out in turn among `readers`, or among all if none.
int owner_of(std::size_t task, std::span<const int> readers, const Peers& peers);

}  // namespace lockstep::data
