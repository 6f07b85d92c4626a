// The all-reduce by recursive doubling, for messages so short that rounds cost more than bytes.
//
// In each round two *partners* swap all that they have, and both add the same two operands in the
// same order. The distance between partners doubles, so 2^k hosts have the same bits after k
// rounds. Each host past the last power of two is a *guest* of an earlier one: it hands its
// elements in at the start, and is given the sum at the end.
//
//   Host        0          1          2          3          4, a guest of 0
//   at first    a+e        b          c          d
//   round 0     a+e+b      a+e+b      c+d        c+d
//   round 1     the sum    the sum    the sum    the sum
//   at last                                                 the sum
#include <bit>

#include "collectives/schedule.hpp"

namespace lockstep::collectives {

void append_doubling(const Problem& problem, const Topology& topology, Schedule& schedule) {
  if (topology.place_of(problem.rank) != 0) return;
  const int host = topology.host_of(problem.rank);
  const auto partners = static_cast<int>(std::bit_floor(static_cast<unsigned>(topology.hosts())));
  const std::int64_t segments = ceil_div(problem.count, problem.segment);

  // A segment leaves once all earlier rounds have been applied, and changes once it has left.
  const auto exchange = [&](int other, bool sends, bool receives, Apply apply) {
    const int peer = topology.rank_at(other, 0);
    const std::size_t earlier_receives = schedule.receives.size();
    for (std::int64_t segment = 0; segment < segments; ++segment) {
      const Range range = share_of(problem.count, segment, segments);
      if (sends) schedule.sends.push_back({peer, range, earlier_receives});
      if (receives) schedule.receives.push_back({peer, range, apply, schedule.sends.size()});
    }
  };
  const auto send = [&](int to) { exchange(to, true, false, Apply::store); };
  const auto receive = [&](int from, Apply apply) { exchange(from, false, true, apply); };

  if (host >= partners) {
    send(host - partners);
    receive(host - partners, Apply::store);
    return;
  }
  const int guest = host + partners;
  if (guest < topology.hosts()) receive(guest, Apply::add);
  for (int distance = 1; distance < partners; distance *= 2) {
    const int partner = host ^ distance;
    exchange(partner, true, true, host < partner ? Apply::add : Apply::add_reversed);
  }
  if (guest < topology.hosts()) send(guest);
}

}  // namespace lockstep::collectives
