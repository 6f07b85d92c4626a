// An algorithm is a schedule: what one rank sends and receives, and what must come before what.
// Schedules know no transport, no element type and no clock.
//
// A *segment* is a range of elements that travels as one message. A rank starts its sends in the
// order of their list, and applies its receives in the order of theirs. Between two ranks, the
// n-th send meets the n-th receive.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <lockstep/core/range.hpp>

#include "collectives/topology.hpp"

namespace lockstep::collectives {

struct Send {
  int to = 0;
  Range range;
  /// How many receives must have been applied before the range is ready to leave.
  std::size_t after_receives = 0;
  /// In the ring, a message has one round at both ends, and depends only on earlier rounds.
  std::int64_t round = 0;
  /// Whether it travels as bf16. The sender's own elements are then rounded too, to stay the same.
  bool packed = false;
};

/// What a rank does with a segment that arrives.
enum class Apply : std::uint8_t {
  store,
  /// Ours + theirs.
  add,
  /// Theirs + ours. The order decides which NaN survives, and which of +0 and -0 is the minimum.
  add_reversed,
};

struct Receive {
  int from = 0;
  Range range;
  Apply apply = Apply::store;
  /// How many sends must have ended before the range may change.
  std::size_t after_sends = 0;
  std::int64_t round = 0;
  bool packed = false;
};

/// One rank's part in one collective.
struct Schedule {
  std::vector<Send> sends;
  std::vector<Receive> receives;

  /// Keeps the memory, so that writing the next schedule allocates nothing.
  void clear() {
    sends.clear();
    receives.clear();
  }
};

/// All that a schedule depends on.
struct Problem {
  int rank = 0;
  int ranks = 1;
  std::int64_t count = 0;
  /// The most elements in one segment.
  std::int64_t segment = 1;
  /// The ring's segments begin at multiples of this, of which `segment` must be one.
  std::int64_t grain = 1;
  /// How many of the lowest ranks own a share of the elements.
  int owners = ranks;
  /// Where uneven shares begin, and where the last ends. Without them, shares are even.
  std::span<const std::int64_t> bounds;
  /// Whether the messages of a ring are packed.
  bool packed = false;

  Range share(int owner) const {
    if (owner >= owners) return {count, count};
    const auto index = static_cast<std::size_t>(owner);
    if (!bounds.empty()) return {bounds[index], bounds[index + 1]};
    return part({0, count}, owner, owners);
  }
  std::int64_t longest_share() const {
    std::int64_t longest = share(0).size();
    for (int owner = 1; owner < std::ssize(bounds) - 1; ++owner) {
      longest = std::max(longest, share(owner).size());
    }
    return longest;
  }
  /// Cuts a range into even parts of whole grains.
  Range part(Range range, std::int64_t index, std::int64_t parts) const {
    const Range grains = share_of(ceil_div(range.size(), grain), index, parts);
    return {std::min(range.begin + grains.begin * grain, range.end),
            std::min(range.begin + grains.end * grain, range.end)};
  }
};

/// Which halves of an all-reduce to do.
struct Halves {
  /// The reduce-scatter, which leaves each share's sum with its owner.
  bool sums = true;
  /// The all-gather, which copies each share from its owner to all.
  bool spreads = true;
};

/// The most segments of one round: enough to keep a link busy from one round to the next.
constexpr std::int64_t wave_size = 8;

// Each of these appends to `schedule`, and begins once all that is there has ended.

/// The ring through all ranks.
void append_ring(const Problem& problem, Halves halves, Schedule& schedule);
/// The ring through the ranks of this host, to and from the holders of the shares.
void append_ring_within_host(const Problem& problem, const Topology& topology, Halves halves,
                             Schedule& schedule);
/// For each share, the ring through its holders on all hosts.
void append_ring_between_hosts(const Problem& problem, const Topology& topology, Halves halves,
                               Schedule& schedule);
/// An all-reduce among the first ranks of the hosts, in a logarithmic number of rounds.
void append_doubling(const Problem& problem, const Topology& topology, Schedule& schedule);

// Each of these replaces the contents of `schedule`.

/// Leaves the sum of all ranks' elements on every rank.
void ring_all_reduce(const Problem& problem, Schedule& schedule);
/// Leaves each rank the sum of its share of the elements.
void ring_reduce_scatter(const Problem& problem, Schedule& schedule);
/// Copies each rank's share of the elements to all ranks.
void ring_all_gather(const Problem& problem, Schedule& schedule);
/// Copies the root's elements to all ranks.
void chain_broadcast(const Problem& problem, int root, Schedule& schedule);
/// Ends on no rank before it has started on all.
void dissemination_barrier(const Problem& problem, Schedule& schedule);

/// The rank `distance` places further round the ring, or back if that is negative.
constexpr int around(int rank, int distance, int ranks) {
  return ((rank + distance) % ranks + ranks) % ranks;
}

}  // namespace lockstep::collectives
