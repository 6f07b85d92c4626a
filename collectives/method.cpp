#include "collectives/method.hpp"

#include <limits>

#include "collectives/reduce.hpp"

namespace lockstep::collectives {
namespace {

/// Up to here, the rounds that doubling saves are worth more than the bytes that it adds.
constexpr std::int64_t longest_doubling_bytes = 64 << 10;

std::int64_t element_bytes(const Call& call) {
  return static_cast<std::int64_t>(size_of(working_type(call.dtype, call.reduction)));
}

/// MPI has no 16-bit floats, may drop a NaN in a minimum, may saturate sums of narrow integers, and
/// counts in an int.
bool suits_library(const Call& call) {
  return call.kind == Kind::all_reduce && call.compression == Compression::none &&
         (call.reduction == Reduction::sum || call.reduction == Reduction::mean) &&
         element_bytes(call) >= 4 && call.count <= std::numeric_limits<int>::max();
}

Algorithm choose_algorithm(const Call& call, const Topology& topology, bool has_library) {
  if (call.kind == Kind::broadcast) return Algorithm::chain;
  if (!call.reduces() && call.kind != Kind::all_gather) return Algorithm::barrier;
  if (call.algorithm == Collective::ring) return Algorithm::ring;
  if (call.algorithm == Collective::mpi) {
    return has_library && suits_library(call) ? Algorithm::library : Algorithm::ring;
  }
  // On one host it is always two levels, of which the second is empty. That adds as the ring does.
  const bool doubles = call.algorithm != Collective::shared && topology.hosts() > 1 &&
                       call.reduces() && call.compression == Compression::none &&
                       call.count <= longest_doubling_bytes / element_bytes(call);
  return doubles ? Algorithm::doubling : Algorithm::two_levels;
}

/// Nothing is packed within a host, so that a window gives the same bits.
void write_levels(const Method& method, const Topology& topology, bool with_window,
                  Schedule& schedule) {
  const Problem& between = method.problem;
  Problem within = between;
  if (between.packed) within.segment /= sizeof(float) / packed_bytes;
  within.packed = false;

  schedule.clear();
  if (topology.hosts() == 1) return append_ring(within, method.halves, schedule);
  if (!with_window && method.halves.sums) {
    append_ring_within_host(within, topology, {.spreads = false}, schedule);
  }
  if (method.algorithm == Algorithm::doubling) {
    append_doubling(between, topology, schedule);
  } else {
    append_ring_between_hosts(between, topology, method.halves, schedule);
  }
  if (!with_window && method.halves.spreads) {
    append_ring_within_host(within, topology, {.sums = false}, schedule);
  }
}

}  // namespace

Method ring_method(const Call& call, int rank, int ranks) {
  const bool packed = call.compression == Compression::bf16;
  const std::int64_t segment =
      call.segment_bytes / (packed ? std::int64_t{packed_bytes} : element_bytes(call));
  return {.halves = {.sums = call.reduces(), .spreads = call.kind != Kind::reduce_scatter},
          .problem = {.rank = rank,
                      .ranks = ranks,
                      .count = call.count,
                      .segment = segment,
                      .grain = call.grain,
                      .packed = packed},
          .root = call.root};
}

Method choose_method(const Call& call, int rank, const Topology& topology, bool has_library,
                     std::span<const std::int64_t> bounds) {
  Method method = ring_method(call, rank, topology.ranks());
  method.algorithm = choose_algorithm(call, topology, has_library);
  method.problem.bounds = bounds;
  if (method.algorithm == Algorithm::doubling) {
    // The first rank of each host holds everything. A reduce-scatter is done as an all-reduce.
    method.problem.owners = 1;
    method.halves = {};
  }
  return method;
}

void write_schedule(const Method& method, const Topology& topology, bool with_window,
                    Schedule& schedule) {
  switch (method.algorithm) {
    case Algorithm::ring:
      schedule.clear();
      return append_ring(method.problem, method.halves, schedule);
    case Algorithm::two_levels:
    case Algorithm::doubling:
      return write_levels(method, topology, with_window, schedule);
    case Algorithm::chain:
      return chain_broadcast(method.problem, method.root, schedule);
    case Algorithm::library:
    case Algorithm::barrier:
      return dissemination_barrier(method.problem, schedule);
  }
}

}  // namespace lockstep::collectives
