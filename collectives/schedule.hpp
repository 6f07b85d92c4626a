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
#include <string>
#include <vector>

#include <lockstep/core/range.hpp>

namespace lockstep::collectives {

/// Which ranks are on which host. Hosts are numbered in the order of their lowest ranks, and a
/// *local rank* is a rank's number among those of its host.
class Topology {
 public:
  /// `names` has the host name of every rank.
  explicit Topology(std::span<const std::string> names);

  int ranks() const { return static_cast<int>(positions_.size()); }
  int hosts() const { return static_cast<int>(members_.size()); }
  /// Whether any host has several ranks.
  bool has_shared_host() const { return hosts() < ranks(); }

  int host_of(int rank) const { return positions_[static_cast<std::size_t>(rank)].host; }
  int local_rank_of(int rank) const {
    return positions_[static_cast<std::size_t>(rank)].local_rank;
  }
  int ranks_on(int host) const { return static_cast<int>(members(host).size()); }
  int rank_at(int host, int local_rank) const {
    return members(host)[static_cast<std::size_t>(local_rank)];
  }
  /// The ranks of a host, by local rank.
  std::span<const int> members(int host) const { return members_[static_cast<std::size_t>(host)]; }

  /// The local rank that holds `owner`'s share on `host`. On the owner's host, it is the owner.
  int holder(int host, int owner) const { return local_rank_of(owner) % ranks_on(host); }

 private:
  struct Position {
    int host = 0;
    int local_rank = 0;
  };

  std::vector<Position> positions_;
  std::vector<std::vector<int>> members_;
};

struct Send {
  int to = 0;
  Range range;
  /// How many receives must have been applied before the range is ready to leave.
  std::size_t after_receives = 0;
  /// The ring's round, which is the same at both ends. A message depends only on earlier rounds.
  std::int64_t round = 0;
  /// Whether it travels as bf16. The sender's elements are then rounded too, to keep the same bits.
  bool compressed = false;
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
  bool compressed = false;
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
  /// The ring's segments begin at multiples of this many elements. It must divide `segment`.
  std::int64_t grain = 1;
  /// How many of the lowest ranks own a share of the elements.
  int owners = ranks;
  /// Where uneven shares begin, and where the last ends. Without them, shares are even.
  std::span<const std::int64_t> bounds;
  /// Whether the messages of a ring travel as bf16.
  bool compressed = false;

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
  bool reduce_scatter = true;
  /// The all-gather, which copies each share from its owner to all.
  bool all_gather = true;
};

/// The most segments of one round: enough to keep a link busy from one round to the next.
constexpr std::int64_t wave_size = 8;

// Each of these appends a ring to `schedule`, which begins once all that is there has ended.

/// The ring through all ranks.
void append_ring(const Problem& problem, Halves halves, Schedule& schedule);
/// The ring through the ranks of this host, to and from the holders of the shares.
void append_ring_within_host(const Problem& problem, const Topology& topology, Halves halves,
                             Schedule& schedule);
/// For each share, the ring through its holders on all hosts.
void append_ring_between_hosts(const Problem& problem, const Topology& topology, Halves halves,
                               Schedule& schedule);

// Each of these fills an empty `schedule`, with a logarithmic number of rounds.

/// The all-gather by dissemination.
void append_dissemination(const Problem& problem, Schedule& schedule);
/// Brings all shares to rank 0, up a binomial tree.
void append_tree_gather(const Problem& problem, Schedule& schedule);
/// The broadcast down a binomial tree.
void append_tree_broadcast(const Problem& problem, int root, Schedule& schedule);

/// A rank's parent and children in a binary tree. If each rank passes news on to those that it did
/// not hear it from, all hear it once, whichever rank it starts at.
std::vector<int> tree_neighbours(int rank, int ranks);

/// The rank `distance` places further round the ring, or back if that is negative.
constexpr int around(int rank, int distance, int ranks) {
  return ((rank + distance) % ranks + ranks) % ranks;
}

}  // namespace lockstep::collectives
