// The algorithms other than the ring and the trees, and the choice of an algorithm for each call.
#include "collectives/algorithms.hpp"

#include <bit>
#include <limits>
#include <string_view>
#include <unordered_map>

#include "collectives/reduce.hpp"

namespace lockstep::collectives {
namespace {

// The barrier, by dissemination. A *signal* is an empty message, which says that its sender has
// arrived, and so have all that the sender has heard of. The distance doubles in each round.
//
//   Rank 7 of 8    signals    is signalled by    and has then heard of
//   round 0        0          6                  6
//   round 1        1          5                  4 to 6
//   round 2        3          3                  0 to 6
void dissemination_barrier(const Problem& problem, Schedule& schedule) {
  for (int distance = 1; distance < problem.ranks; distance *= 2) {
    const int to = around(problem.rank, distance, problem.ranks);
    const int from = around(problem.rank, -distance, problem.ranks);
    schedule.sends.push_back({.to = to, .after_receives = schedule.receives.size()});
    schedule.receives.push_back({.from = from});
  }
}

// The broadcast. The *chain* is the ring, cut open before the root. Each rank passes a segment on
// as soon as it has it, so all links work at once, and a long message takes about as long to reach
// every rank as to reach one.
//
//   With segments a, b and c    root ──► rank ──► rank ──► rank
//   time 0                           a
//   time 1                           b        a
//   time 2                           c        b        a
void chain_broadcast(const Problem& problem, int root, Schedule& schedule) {
  const int next = around(problem.rank, 1, problem.ranks);
  const int previous = around(problem.rank, -1, problem.ranks);
  const std::int64_t segments = ceil_div(problem.count, problem.segment);

  for (std::int64_t segment = 0; segment < segments; ++segment) {
    const Range range = share_of(problem.count, segment, segments);
    if (problem.rank != root) schedule.receives.push_back({previous, range});
    if (next != root) schedule.sends.push_back({next, range, schedule.receives.size()});
  }
}

// The all-reduce by recursive doubling, for messages so short that rounds cost more than bytes.
//
// In each round two *partners* swap all that they have, and both add the same two operands in the
// same order. The distance between partners doubles, so 2^k hosts have the same bits after k
// rounds. Each *extra* host past the last power of two sends its elements to an earlier host at the
// start, and gets the sum back at the end.
//
//   Host        0          1          2          3          4, extra
//   at first    a+e        b          c          d
//   round 0     a+e+b      a+e+b      c+d        c+d
//   round 1     the sum    the sum    the sum    the sum
//   at last                                                 the sum
void append_doubling(const Problem& problem, const Topology& topology, Schedule& schedule) {
  if (topology.local_rank_of(problem.rank) != 0) return;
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
  const int extra = host + partners;
  if (extra < topology.hosts()) receive(extra, Apply::add);
  for (int distance = 1; distance < partners; distance *= 2) {
    const int partner = host ^ distance;
    exchange(partner, true, true, host < partner ? Apply::add : Apply::add_reversed);
  }
  if (extra < topology.hosts()) send(extra);
}

/// Up to this size, the rounds that doubling saves are worth more than the bytes that it adds.
constexpr std::int64_t longest_doubling_bytes = 64 << 10;

std::int64_t element_bytes(const Call& call) {
  return static_cast<std::int64_t>(size_of(working_type(call.dtype, call.reduction)));
}

/// MPI has no 16-bit floats, may drop a NaN in a minimum, may saturate sums of narrow integers, and
/// counts in an int.
bool suits_native(const Call& call) {
  return call.kind == Kind::all_reduce && call.compression == Compression::none &&
         (call.reduction == Reduction::sum || call.reduction == Reduction::mean) &&
         element_bytes(call) >= 4 && call.count <= std::numeric_limits<int>::max();
}

/// A link carries about this much in the time that one round takes anyway.
constexpr std::int64_t bytes_worth_a_round = 32 << 10;

/// Dissemination saves a round for each host. But all ranks of a host get all shares over its link,
/// where two levels take them across once.
bool suits_dissemination(const Call& call, const Topology& topology) {
  const std::int64_t ranks_a_host = ceil_div(topology.ranks(), topology.hosts());
  return call.count <= bytes_worth_a_round * topology.hosts() / ranks_a_host / element_bytes(call);
}

Algorithm choose_algorithm(const Call& call, const Topology& topology, bool has_native) {
  const bool saves_rounds = topology.hosts() > 1 && (call.algorithm == Collective::automatic ||
                                                     call.algorithm == Collective::nccl);
  if (call.kind == Kind::gather) return Algorithm::tree_gather;
  if (call.kind == Kind::broadcast) {
    const bool is_short = call.count <= bytes_worth_a_round / element_bytes(call);
    return saves_rounds && is_short ? Algorithm::tree_broadcast : Algorithm::chain;
  }
  if (call.kind == Kind::all_gather && saves_rounds && suits_dissemination(call, topology)) {
    return Algorithm::dissemination;
  }
  if (!call.reduces() && call.kind != Kind::all_gather) return Algorithm::barrier;
  if (call.algorithm == Collective::ring) return Algorithm::ring;
  if (call.algorithm == Collective::mpi) {
    return has_native && suits_native(call) ? Algorithm::native : Algorithm::ring;
  }
  // A single host takes two levels, of which the second is empty. That adds in the ring's order.
  const bool doubles = call.algorithm != Collective::shared && topology.hosts() > 1 &&
                       call.reduces() && call.compression == Compression::none &&
                       call.count <= longest_doubling_bytes / element_bytes(call);
  return doubles ? Algorithm::doubling : Algorithm::two_levels;
}

/// Nothing is compressed within a host, so that the bits are the same with and without a window.
void write_levels(const Method& method, const Topology& topology, bool with_window,
                  Schedule& schedule) {
  const Problem& between = method.problem;
  Problem within = between;
  if (between.compressed) within.segment /= sizeof(float) / compressed_bytes;
  within.compressed = false;

  if (topology.hosts() == 1) return append_ring(within, method.halves, schedule);
  if (!with_window && method.halves.reduce_scatter) {
    append_ring_within_host(within, topology, {.all_gather = false}, schedule);
  }
  if (method.algorithm == Algorithm::doubling) {
    append_doubling(between, topology, schedule);
  } else {
    append_ring_between_hosts(between, topology, method.halves, schedule);
  }
  if (!with_window && method.halves.all_gather) {
    append_ring_within_host(within, topology, {.reduce_scatter = false}, schedule);
  }
}

}  // namespace

Topology::Topology(std::span<const std::string> names) {
  std::unordered_map<std::string_view, int> numbers;
  for (const std::string& name : names) {
    const int rank = ranks();
    const int host = numbers.try_emplace(name, hosts()).first->second;
    if (host == hosts()) members_.emplace_back();
    positions_.push_back({host, ranks_on(host)});
    members_[static_cast<std::size_t>(host)].push_back(rank);
  }
}

Method ring_method(const Call& call, int rank, int ranks) {
  const bool compressed = call.compression == Compression::bf16;
  const std::int64_t segment =
      call.segment_bytes / (compressed ? std::int64_t{compressed_bytes} : element_bytes(call));
  return {
      .halves = {.reduce_scatter = call.reduces(), .all_gather = call.kind != Kind::reduce_scatter},
      .problem = {.rank = rank,
                  .ranks = ranks,
                  .count = call.count,
                  .segment = segment,
                  .grain = call.grain,
                  .compressed = compressed},
      .root = call.root};
}

Method choose_method(const Call& call, int rank, const Topology& topology, bool has_native,
                     std::span<const std::int64_t> bounds) {
  Method method = ring_method(call, rank, topology.ranks());
  method.algorithm = choose_algorithm(call, topology, has_native);
  method.problem.bounds = bounds;
  if (method.algorithm == Algorithm::doubling) {
    // Local rank 0 of each host holds everything. A reduce-scatter runs as an all-reduce.
    method.problem.owners = 1;
    method.halves = {};
  }
  return method;
}

void write_schedule(const Method& method, const Topology& topology, bool with_window,
                    Schedule& schedule) {
  schedule.clear();
  switch (method.algorithm) {
    case Algorithm::ring:
      return append_ring(method.problem, method.halves, schedule);
    case Algorithm::two_levels:
    case Algorithm::doubling:
      return write_levels(method, topology, with_window, schedule);
    case Algorithm::dissemination:
      return append_dissemination(method.problem, schedule);
    case Algorithm::tree_gather:
      return append_tree_gather(method.problem, schedule);
    case Algorithm::tree_broadcast:
      return append_tree_broadcast(method.problem, method.root, schedule);
    case Algorithm::chain:
      return chain_broadcast(method.problem, method.root, schedule);
    case Algorithm::native:
    case Algorithm::barrier:
      return dissemination_barrier(method.problem, schedule);
  }
}

}  // namespace lockstep::collectives
