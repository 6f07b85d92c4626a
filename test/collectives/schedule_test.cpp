// Schedules alone: all ranks are simulated in one loop, with no transport.
#include "collectives/schedule.hpp"

#include <algorithm>
#include <bit>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "collectives/algorithms.hpp"
#include "support/catch.hpp"

namespace lockstep::collectives {
namespace {

using Values = std::vector<std::uint64_t>;
using Scheduler = std::function<void(const Problem&, Schedule&)>;

Scheduler scheduler_of(Method method) {
  return [method](const Problem& problem, Schedule& schedule) mutable {
    method.problem = problem;
    write_schedule(method, Topology(std::span<const std::string>()), false, schedule);
  };
}

const Scheduler ring_all_reduce = scheduler_of({});
const Scheduler ring_reduce_scatter = scheduler_of({.halves = {.all_gather = false}});
const Scheduler ring_all_gather = scheduler_of({.halves = {.reduce_scatter = false}});
const Scheduler dissemination_barrier = scheduler_of({Algorithm::barrier});

/// Scattered over 64 bits, so that a term that is missing or doubled changes a sum.
std::uint64_t input(int rank, std::int64_t index) {
  const std::uint64_t key =
      (static_cast<std::uint64_t>(rank + 1) << 32U | static_cast<std::uint64_t>(index)) *
      0x9E3779B97F4A7C15U;
  return (key ^ key >> 29U) * key;
}

Values tabulate(std::int64_t count, const std::function<std::uint64_t(std::int64_t)>& element) {
  Values values;
  for (std::int64_t i = 0; i < count; ++i) values.push_back(element(i));
  return values;
}

Values sums(int ranks, std::int64_t count) {
  return tabulate(count, [&](std::int64_t i) {
    std::uint64_t sum = 0;
    for (int rank = 0; rank < ranks; ++rank) sum += input(rank, i);
    return sum;
  });
}

struct SimulatedRank {
  Schedule schedule;
  Values values;
  std::size_t sent = 0;
  std::size_t received = 0;
  /// A segment that has come, and has not yet been added.
  std::optional<Values> landed;
};

void apply_landed(SimulatedRank& rank) {
  if (!rank.landed) return;
  const Receive& receive = rank.schedule.receives[rank.received];
  if (rank.sent < receive.after_sends) return;
  for (auto i = static_cast<std::size_t>(receive.range.begin);
       const std::uint64_t theirs : *rank.landed) {
    std::uint64_t& value = rank.values.at(i++);
    value = theirs + (receive.apply == Apply::store ? 0 : value);
  }
  rank.landed.reset();
  ++rank.received;
}

/// Moves the rank's next message if both sides are ready for it. One message is in flight, and one
/// may wait to be added, which is the least that a transport may offer.
bool deliver(std::vector<SimulatedRank>& ranks, int from) {
  SimulatedRank& sender = ranks.at(static_cast<std::size_t>(from));
  if (sender.sent == sender.schedule.sends.size()) return false;
  const Send& send = sender.schedule.sends[sender.sent];
  SimulatedRank& receiver = ranks.at(static_cast<std::size_t>(send.to));
  const Receive& receive = receiver.schedule.receives.at(receiver.received);
  if (receive.from != from || sender.received < send.after_receives || receiver.landed ||
      (receive.apply == Apply::store && receiver.sent < receive.after_sends)) {
    return false;
  }
  if (send.range != receive.range || send.compressed != receive.compressed)
    FAIL("a send meets another receive");
  receiver.landed.emplace(sender.values.begin() + send.range.begin,
                          sender.values.begin() + send.range.end);
  ++sender.sent;
  apply_landed(receiver);
  apply_landed(sender);
  return true;
}

/// Every rank's elements at the end.
std::vector<Values> simulate(const Scheduler& algorithm, Problem problem) {
  std::vector<SimulatedRank> ranks(static_cast<std::size_t>(problem.ranks));
  for (SimulatedRank& rank : ranks) {
    algorithm(problem, rank.schedule);
    rank.values = tabulate(problem.count, [&](std::int64_t i) { return input(problem.rank, i); });
    ++problem.rank;
  }
  for (bool moved = true; moved;) {
    moved = false;
    // Each rank runs as far ahead as it may, which exposes a missing dependency.
    for (int rank = problem.ranks - 1; rank >= 0; --rank) {
      while (deliver(ranks, rank)) moved = true;
    }
  }
  std::vector<Values> results;
  for (const SimulatedRank& rank : ranks) {
    if (rank.sent < rank.schedule.sends.size() || rank.received < rank.schedule.receives.size()) {
      FAIL("deadlock");
    }
    results.push_back(rank.values);
  }
  return results;
}

void check_schedules(int ranks, std::int64_t count, std::int64_t segment) {
  CAPTURE(ranks, count, segment);
  const Problem problem{0, ranks, count, segment};
  const auto everywhere = [&](const Values& values) {
    return std::vector(static_cast<std::size_t>(ranks), values);
  };
  const Values total = sums(ranks, count);
  REQUIRE(simulate(ring_all_reduce, problem) == everywhere(total));

  Values scattered;
  Values shares;
  for (int rank = 0; const Values& result : simulate(ring_reduce_scatter, problem)) {
    const Range share = share_of(count, rank, ranks);
    scattered.insert(scattered.end(), result.begin() + share.begin, result.begin() + share.end);
    for (std::int64_t i = share.begin; i < share.end; ++i) shares.push_back(input(rank, i));
    ++rank;
  }
  REQUIRE(scattered == total);
  REQUIRE(simulate(ring_all_gather, problem) == everywhere(shares));

  const int root = static_cast<int>(count % ranks);
  const Scheduler broadcast = scheduler_of({.algorithm = Algorithm::chain, .root = root});
  REQUIRE(simulate(broadcast, problem) ==
          everywhere(tabulate(count, [&](std::int64_t i) { return input(root, i); })));
}

TEST_CASE("schedules give the right elements and never deadlock") {
  for (int ranks = 1; ranks <= 9; ++ranks) {
    for (const int count : {0, 1, ranks - 1, ranks, ranks + 1, 17 * ranks - 1, 100}) {
      for (const int segment : {1, 3, 1000}) check_schedules(ranks, count, segment);
    }
  }
}

TEST_CASE("schedules work on hundreds of ranks") {
  check_schedules(64, 1100, 2);
  check_schedules(257, 300, 1);
  check_schedules(500, 3, 1);
}

/// Hosts whose ranks are scattered, and unequal in number.
Topology scattered(int ranks, int hosts) {
  std::vector<std::string> names;
  for (int rank = 0; rank < ranks; ++rank) {
    names.push_back(std::to_string(rank < hosts ? rank : rank * rank % 1009 % hosts));
  }
  return Topology(names);
}

Schedule schedule_of(const Call& call, int rank, const Topology& topology) {
  Schedule schedule;
  write_schedule(choose_method(call, rank, topology, false), topology, false, schedule);
  return schedule;
}

/// Doubling where `automatic` finds the elements few, and two levels with `shared`.
void check_levels(const Topology& topology, Collective collective, std::int64_t count,
                  std::int64_t segment) {
  const int ranks = topology.ranks();
  CAPTURE(ranks, topology.hosts(), collective, count, segment);
  const auto run = [&](Kind kind) {
    const Call call{.count = count,
                    .segment_bytes = 8 * segment,
                    .kind = kind,
                    .dtype = DType::u64,
                    .algorithm = collective};
    return simulate([&](const Problem& p, Schedule& s) { s = schedule_of(call, p.rank, topology); },
                    {.ranks = ranks, .count = count});
  };
  const Values total = sums(ranks, count);
  REQUIRE(std::ranges::count(run(Kind::all_reduce), total) == ranks);

  Values scattered;
  Values shares;
  for (int rank = 0; const Values& result : run(Kind::reduce_scatter)) {
    const Range share = share_of(count, rank, ranks);
    scattered.insert(scattered.end(), result.begin() + share.begin, result.begin() + share.end);
    for (std::int64_t i = share.begin; i < share.end; ++i) shares.push_back(input(rank, i));
    ++rank;
  }
  REQUIRE(scattered == total);
  REQUIRE(std::ranges::count(run(Kind::all_gather), shares) == ranks);
}

TEST_CASE("two levels and doubling give the right elements and never deadlock") {
  for (int ranks = 1; ranks <= 9; ++ranks) {
    for (int hosts = 1; hosts <= ranks; ++hosts) {
      for (const Collective collective : {Collective::automatic, Collective::shared}) {
        for (const int count : {0, ranks - 1, 19 * ranks + 1}) {
          for (const int segment : {2, 1000})
            check_levels(scattered(ranks, hosts), collective, count, segment);
        }
      }
    }
  }
}

TEST_CASE("schedules work on 1,024 ranks") {
  check_schedules(1024, 5, 1);
  check_levels(scattered(1024, 1024), Collective::automatic, 3, 2);
  check_levels(scattered(1024, 100), Collective::automatic, 3, 2);
  check_levels(scattered(1024, 100), Collective::shared, 40, 1);
}

TEST_CASE("a small sum takes a logarithmic number of messages") {
  const Call call{
      .count = 100, .segment_bytes = 60 << 10, .kind = Kind::all_reduce, .dtype = DType::f32};
  CHECK(schedule_of(call, 7, scattered(1024, 1024)).sends.size() == 10);
  CHECK(schedule_of(call, 7, scattered(1000, 1000)).sends.size() == 10);
}

void check_trees(int ranks, std::int64_t segment) {
  CAPTURE(ranks, segment);
  // Some shares are empty.
  std::vector<std::int64_t> bounds{0};
  Values shares;
  for (int rank = 0; rank < ranks; ++rank) {
    bounds.push_back(bounds.back() + static_cast<std::int64_t>(input(rank, ranks) % 4));
    while (std::ssize(shares) < bounds.back()) shares.push_back(input(rank, std::ssize(shares)));
  }
  const Problem problem{
      .ranks = ranks, .count = bounds.back(), .segment = segment, .bounds = bounds};
  REQUIRE(simulate(scheduler_of({Algorithm::tree_gather}), problem).front() == shares);
  REQUIRE(std::ranges::count(simulate(scheduler_of({Algorithm::dissemination}), problem), shares) ==
          ranks);

  const int root = ranks * 2 / 3;
  const Scheduler broadcast = scheduler_of({.algorithm = Algorithm::tree_broadcast, .root = root});
  const Values of_root = tabulate(problem.count, [&](std::int64_t i) { return input(root, i); });
  REQUIRE(std::ranges::count(simulate(broadcast, problem), of_root) == ranks);
}

TEST_CASE("the trees and dissemination give the right elements and never deadlock") {
  for (int ranks = 1; ranks <= 35; ++ranks) {
    for (const int segment : {1, 5, 1000}) check_trees(ranks, segment);
  }
  check_trees(1000, 1000);
}

TEST_CASE("small gathers and broadcasts take a logarithmic number of messages, between few peers") {
  const int ranks = GENERATE(48, 1000, 1024);
  const Topology topology = scattered(ranks, ranks / GENERATE(1, 8));
  const std::size_t rounds = std::bit_width(static_cast<unsigned>(ranks - 1));
  for (const Kind kind : {Kind::gather, Kind::all_gather, Kind::broadcast}) {
    const Call call{.count = 8 * ranks, .segment_bytes = 60 << 10, .kind = kind};
    std::size_t most = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const Schedule schedule = schedule_of(call, rank, topology);
      most = std::max({most, schedule.sends.size(), schedule.receives.size()});
      for (const Send& send : schedule.sends) {
        const auto ahead = static_cast<unsigned>(around(send.to, -rank, ranks));
        if (!std::has_single_bit(ahead) && !std::has_single_bit(ranks - ahead))
          FAIL("a peer is not among the barrier's");
      }
    }
    // Shares that go on past the last rank take two messages.
    CHECK(most <= (kind == Kind::all_gather ? 2 : 1) * rounds);
  }
}

TEST_CASE("two levels cross the links as little as can be, at any length") {
  const Topology topology = scattered(7, 3);
  const auto crossings = [&](Kind kind, Compression compression) {
    const Call call{.count = 40'000'000'000,
                    .segment_bytes = 64 << 20,
                    .kind = kind,
                    .dtype = DType::f32,
                    .compression = compression};
    std::int64_t bytes = 0;
    for (int rank = 0; rank < topology.ranks(); ++rank) {
      for (const Send& send : schedule_of(call, rank, topology).sends) {
        const std::int64_t size = send.range.size() * (send.compressed ? 2 : 4);
        if (size > call.segment_bytes) FAIL("a segment is too long");
        if (topology.host_of(send.to) != topology.host_of(rank)) bytes += size;
      }
    }
    return static_cast<double>(bytes) / static_cast<double>(4 * call.count);
  };
  CHECK(crossings(Kind::all_reduce, Compression::none) == 4);
  CHECK(crossings(Kind::all_reduce, Compression::bf16) == 2);
  CHECK(crossings(Kind::reduce_scatter, Compression::none) == 2);
  CHECK(crossings(Kind::all_gather, Compression::none) == 2);
}

TEST_CASE("the ring changes no range that may still be leaving") {
  Schedule schedule;
  ring_all_reduce({.rank = 2, .ranks = 5, .count = 103, .segment = 2}, schedule);
  for (std::size_t r = 0; r < schedule.receives.size(); ++r) {
    const Receive& receive = schedule.receives[r];
    for (std::size_t s = 0; s < schedule.sends.size(); ++s) {
      const Send& send = schedule.sends[s];
      if (send.range == receive.range)
        REQUIRE((s < receive.after_sends) != (r < send.after_receives));
    }
  }
}

TEST_CASE("the ring sends the least that it can, in bounded segments, at any length") {
  const Problem problem{.rank = 1, .ranks = 4, .count = 40'000'000'000, .segment = 1 << 24};
  Schedule schedule;
  ring_all_reduce(problem, schedule);
  std::int64_t sent = 0;
  std::int64_t longest = 0;
  for (const Send& send : schedule.sends) {
    sent += send.range.size();
    longest = std::max(longest, send.range.size());
  }
  CHECK(sent == 2 * problem.count / 4 * 3);
  CHECK(longest <= problem.segment);
}

TEST_CASE("the barrier ends nowhere while one rank is missing") {
  const int ranks = GENERATE(2, 3, 4, 5, 8, 13, 300);
  CHECK(simulate(dissemination_barrier, {.ranks = ranks}).size() ==
        static_cast<std::size_t>(ranks));

  // Signals are buffered here, so only the dependencies hold a rank back. Rank 0 never starts.
  std::vector<SimulatedRank> all(static_cast<std::size_t>(ranks));
  for (int rank = 0; SimulatedRank & one : all)
    dissemination_barrier({rank++, ranks}, one.schedule);
  const std::size_t rounds = std::bit_width(all.size() - 1);
  for (std::size_t round = 0; round < rounds; ++round) {
    for (SimulatedRank& one : all) {
      const int from = one.schedule.receives.at(round).from;
      const SimulatedRank& sender = all.at(static_cast<std::size_t>(from));
      const bool signalled =
          from != 0 && sender.received >= sender.schedule.sends.at(round).after_receives;
      if (signalled && one.received == round) ++one.received;
    }
  }
  CHECK(std::none_of(all.begin() + 1, all.end(),
                     [&](const SimulatedRank& one) { return one.received == rounds; }));
}

}  // namespace
}  // namespace lockstep::collectives
