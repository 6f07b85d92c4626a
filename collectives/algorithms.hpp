// Which algorithm runs a call, and the schedule that it gives.
#pragma once

#include <cstdint>
#include <span>

#include "collectives/call.hpp"
#include "collectives/schedule.hpp"

namespace lockstep::collectives {

enum class Algorithm : std::uint8_t {
  /// The ring through all ranks, in messages.
  ring,
  /// Hierarchical: within each host, and then in a ring between the hosts.
  two_levels,
  /// Within each host, and then by recursive doubling between the hosts.
  doubling,
  /// A barrier, which checks that the calls agree, and then the job's `NativeAllReduce`.
  native,
  /// An all-gather of small shares, in rounds of doubling distance.
  dissemination,
  tree_gather,
  /// A short broadcast takes the tree, and a long one the chain.
  tree_broadcast,
  chain,
  barrier,
};

/// How one rank runs one call. The choice depends only on the call and on which ranks share a host,
/// so it is the same on all ranks and in every run.
struct Method {
  Algorithm algorithm = Algorithm::ring;
  Halves halves;
  Problem problem;
  int root = 0;

  /// Whether it has a level within each host, which either a window or messages may do.
  bool has_levels() const {
    return algorithm == Algorithm::two_levels || algorithm == Algorithm::doubling;
  }
};

/// The flat ring, for an all-reduce, a reduce-scatter or an all-gather.
Method ring_method(const Call& call, int rank, int ranks);
/// The best method that the call's options allow. `bounds` are the offsets of uneven shares.
Method choose_method(const Call& call, int rank, const Topology& topology, bool has_native,
                     std::span<const std::int64_t> bounds = {});

/// Replaces `schedule` by the method's messages. With a window, those within the host are left out.
void write_schedule(const Method& method, const Topology& topology, bool with_window,
                    Schedule& schedule);

}  // namespace lockstep::collectives
