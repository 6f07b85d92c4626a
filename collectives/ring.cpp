// The ring: all-reduce, and its two halves.
//
// The elements are cut into one *share* per rank. In each *round* a rank sends one share to the
// next rank and receives another from the previous one; what it receives is what it sends in the
// round after. With N ranks, the first N - 1 rounds add, and leave rank r with the whole sum of
// share r: a reduce-scatter. The other N - 1 store, and hand the sums round: an all-gather.
//
//   With shares a, b and c    rank 0 ──► rank 1 ──► rank 2 ──► rank 0
//   round 0, add                     c0         a1         b2
//   round 1, add                     b2+b0      c0+c1      a1+a2
//   round 2, store                   a          b          c
//   round 3, store                   c          a          b
//
// Each element is summed once, in an order that depends only on its share, and then copied. So all
// ranks get the same bits, in every run and with any segment size.
//
// Shares are cut into segments, so that adding one overlaps moving the next. A *wave* is a few
// segments of every share. It goes through all rounds before the next wave starts, so that a sum
// is still in the cache when it is passed on.
//
// In *two levels*, one rank of each host is the *holder* of a share. A ring within each host sums
// the shares into their holders, a ring between the hosts takes each share through its holders, and
// a ring within each host hands the sums round. Every element then crosses a host's link 2(H - 1)/H
// times on H hosts, however many ranks they have and however those are numbered.
//
//   Owner of the share    0  1  2  3  4
//   Holder on host A      0  1  2  0  1      A has ranks 0, 1 and 2
//   Holder on host B      3  4  3  3  4      B has ranks 3 and 4
//
// The three are one algorithm. A ring is a circle of *stations*, which are ranks or hosts, and each
// share has a *home* station at which its sum ends. All ranks list their messages by wave, round,
// segment and owner, so the earliest message of the whole job can always move.
#include <algorithm>

#include "collectives/schedule.hpp"

namespace lockstep::collectives {
namespace {

/// The ranks from and to which a share passes through this one.
struct Passage {
  int owner = 0;
  int from = 0;
  int to = 0;
};

/// `each_passage(home, visit)` visits the shares of a home that pass through this rank, by owner.
template <class EachPassage>
void append_rounds(const Problem& problem, Halves halves, int station, int stations,
                   EachPassage each_passage, Schedule& schedule) {
  const int first = halves.reduce_scatter ? 0 : stations - 1;
  const int last = (halves.all_gather ? 2 : 1) * (stations - 1);
  const std::int64_t segments = ceil_div(problem.longest_share(), problem.segment);
  const auto each_leaving = [&](int round, std::int64_t segment, auto visit) {
    each_passage(around(station, -1 - round, stations), [&](const Passage& passage) {
      const Range range = problem.part(problem.share(passage.owner), segment, segments);
      if (!range.empty()) visit(passage, range);
    });
  };

  const std::size_t earlier_sends = schedule.sends.size();
  const std::size_t earlier_receives = schedule.receives.size();
  std::int64_t rounds = 0;
  for (std::int64_t wave = 0; wave < segments; wave += wave_size) {
    // Later rounds send what the wave received, in the same order. Likewise the sums come back in
    // the order in which their partial sums left.
    std::size_t forwarded = schedule.receives.size();
    std::size_t replaced = schedule.sends.size();
    for (int round = first; round < last; ++round, ++rounds) {
      const Apply apply = round < stations - 1 ? Apply::add : Apply::store;
      const bool forwards = round > first;
      const bool replaces = apply == Apply::store && halves.reduce_scatter;
      for (std::int64_t segment = wave; segment < std::min(wave + wave_size, segments); ++segment) {
        each_leaving(round, segment, [&](const Passage& passage, Range range) {
          schedule.sends.push_back({passage.to, range, forwards ? ++forwarded : earlier_receives,
                                    rounds, problem.compressed});
        });
        each_leaving(round + 1, segment, [&](const Passage& passage, Range range) {
          schedule.receives.push_back({passage.from, range, apply,
                                       replaces ? ++replaced : earlier_sends, rounds,
                                       problem.compressed});
        });
      }
    }
  }
}

}  // namespace

void append_ring(const Problem& problem, Halves halves, Schedule& schedule) {
  const int from = around(problem.rank, -1, problem.ranks);
  const int to = around(problem.rank, 1, problem.ranks);
  const auto each_passage = [&](int home, auto visit) { visit({home, from, to}); };
  append_rounds(problem, halves, problem.rank, problem.ranks, each_passage, schedule);
}

void append_ring_within_host(const Problem& problem, const Topology& topology, Halves halves,
                             Schedule& schedule) {
  const int host = topology.host_of(problem.rank);
  const int local_rank = topology.local_rank_of(problem.rank);
  const int local_ranks = topology.ranks_on(host);
  const int from = topology.rank_at(host, around(local_rank, -1, local_ranks));
  const int to = topology.rank_at(host, around(local_rank, 1, local_ranks));
  const auto each_passage = [&](int home, auto visit) {
    for (int owner = 0; owner < problem.owners; ++owner) {
      if (topology.holder(host, owner) == home) visit({owner, from, to});
    }
  };
  append_rounds(problem, halves, local_rank, local_ranks, each_passage, schedule);
}

void append_ring_between_hosts(const Problem& problem, const Topology& topology, Halves halves,
                               Schedule& schedule) {
  const int host = topology.host_of(problem.rank);
  const int local_rank = topology.local_rank_of(problem.rank);
  const auto holder_at = [&](int distance, int owner) {
    const int other = around(host, distance, topology.hosts());
    return topology.rank_at(other, topology.holder(other, owner));
  };
  const auto each_passage = [&](int home, auto visit) {
    for (const int owner : topology.members(home)) {
      if (topology.holder(host, owner) != local_rank) continue;
      visit({owner, holder_at(-1, owner), holder_at(1, owner)});
    }
  };
  append_rounds(problem, halves, host, topology.hosts(), each_passage, schedule);
}

}  // namespace lockstep::collectives
