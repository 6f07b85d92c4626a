#pragma once

#include <span>
#include <string>
#include <vector>

namespace lockstep::collectives {

/// Which ranks are on which host. Hosts are numbered in the order of their lowest ranks, and a
/// rank's *place* is its number among the ranks of its host.
class Topology {
 public:
  /// From the host name of every rank.
  explicit Topology(std::span<const std::string> names);

  int ranks() const { return static_cast<int>(seats_.size()); }
  int hosts() const { return static_cast<int>(members_.size()); }
  /// Whether any host has several ranks.
  bool has_neighbours() const { return hosts() < ranks(); }

  int host_of(int rank) const { return seats_[static_cast<std::size_t>(rank)].host; }
  int place_of(int rank) const { return seats_[static_cast<std::size_t>(rank)].place; }
  int ranks_on(int host) const { return static_cast<int>(members(host).size()); }
  int rank_at(int host, int place) const { return members(host)[static_cast<std::size_t>(place)]; }
  /// The ranks of a host, by place.
  std::span<const int> members(int host) const { return members_[static_cast<std::size_t>(host)]; }

  /// The place of the rank that holds `owner`'s share on `host`. At home, that is the owner's own.
  int holder(int host, int owner) const { return place_of(owner) % ranks_on(host); }

 private:
  struct Seat {
    int host = 0;
    int place = 0;
  };

  std::vector<Seat> seats_;
  std::vector<std::vector<int>> members_;
};

/// The name of the host that this process runs on.
std::string host_name();

}  // namespace lockstep::collectives
