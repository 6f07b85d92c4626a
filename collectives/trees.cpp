// The collectives that only copy, in a number of rounds that is the logarithm of the rank count. A
// rank's peers are all a power of two away, as the barrier's are, so they need no new connections.
#include <algorithm>
#include <bit>

#include "collectives/schedule.hpp"

namespace lockstep::collectives {
namespace {

/// Visits a range in segments.
template <class Visit>
void each_segment(const Problem& problem, Range range, Visit visit) {
  const std::int64_t segments = ceil_div(range.size(), problem.segment);
  for (std::int64_t segment = 0; segment < segments; ++segment) {
    visit(problem.part(range, segment, segments));
  }
}

/// Visits the shares of `owners` ranks from `first` on, which may go on past the last rank.
template <class Visit>
void each_segment_of_shares(const Problem& problem, int first, int owners, Visit visit) {
  const int last = first + owners - 1;
  const std::int64_t end = problem.share(std::min(last, problem.ranks - 1)).end;
  each_segment(problem, {problem.share(first).begin, end}, visit);
  if (last >= problem.ranks) {
    each_segment(problem, {0, problem.share(last - problem.ranks).end}, visit);
  }
}

/// In the binomial tree, the subtree of a place is this many places from it on, as far as they
/// exist. Its parent lies as many places before it.
///
///   0 ─┬─ 1
///      ├─ 2 ─── 3
///      └─ 4 ─┬─ 5
///            └─ 6 ─── 7
int subtree_span(int place, int ranks) {
  if (place == 0) return static_cast<int>(std::bit_ceil(static_cast<unsigned>(ranks)));
  return 1 << std::countr_zero(static_cast<unsigned>(place));
}

}  // namespace

// Bruck's algorithm. A rank sends all the shares that it has, and so has twice as many after each
// round. It sends no more bytes than in a ring.
//
//   Rank 5 of 6    sends to    the shares    and receives
//   round 0        0           5             4
//   round 1        1           4 and 5       2 and 3
//   round 2        3           4 and 5       0 and 1
void append_dissemination(const Problem& problem, Schedule& schedule) {
  const int ranks = problem.ranks;
  for (int distance = 1; distance < ranks; distance *= 2) {
    const int to = around(problem.rank, distance, ranks);
    const int from = around(problem.rank, -distance, ranks);
    const int owners = std::min(distance, ranks - distance);
    const std::size_t earlier_receives = schedule.receives.size();
    each_segment_of_shares(problem, around(problem.rank, 1 - owners, ranks), owners,
                           [&](Range range) {
                             schedule.sends.push_back({to, range, earlier_receives});
                           });
    each_segment_of_shares(problem, around(from, 1 - owners, ranks), owners, [&](Range range) {
      schedule.receives.push_back({from, range});
    });
  }
}

void append_tree_gather(const Problem& problem, Schedule& schedule) {
  const int rank = problem.rank;
  const auto each_of_subtree = [&](int top, auto visit) {
    const int owners = std::min(subtree_span(top, problem.ranks), problem.ranks - top);
    each_segment_of_shares(problem, top, owners, visit);
  };
  const int span = subtree_span(rank, problem.ranks);
  for (int distance = 1; distance < span && rank + distance < problem.ranks; distance *= 2) {
    const int child = rank + distance;
    each_of_subtree(child, [&](Range range) { schedule.receives.push_back({child, range}); });
  }
  if (rank == 0) return;
  each_of_subtree(rank, [&](Range range) {
    schedule.sends.push_back({rank - span, range, schedule.receives.size()});
  });
}

void append_tree_broadcast(const Problem& problem, int root, Schedule& schedule) {
  const int place = around(problem.rank, -root, problem.ranks);
  const int span = subtree_span(place, problem.ranks);
  each_segment(problem, {0, problem.count}, [&](Range range) {
    if (place != 0)
      schedule.receives.push_back({around(problem.rank, -span, problem.ranks), range});
    // The largest subtree has the longest way to go.
    for (int distance = span / 2; distance > 0; distance /= 2) {
      if (place + distance >= problem.ranks) continue;
      schedule.sends.push_back(
          {around(problem.rank, distance, problem.ranks), range, schedule.receives.size()});
    }
  });
}

std::vector<int> tree_neighbours(int rank, int ranks) {
  std::vector<int> neighbours;
  if (rank > 0) neighbours.push_back((rank - 1) / 2);
  for (const int child : {2 * rank + 1, 2 * rank + 2}) {
    if (child < ranks) neighbours.push_back(child);
  }
  return neighbours;
}

}  // namespace lockstep::collectives
