// Collectives on device memory, over every route except NCCL.
#include <array>
#include <latch>

#include "collectives/device_rig.hpp"
#include "collectives/devices/routes.hpp"
#include "collectives/failure.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

using namespace collectives;
using namespace std::chrono_literals;

RouteUnderTest staged(std::int64_t chunk_bytes) {
  return {[=](Communicator& world, Device& device) {
    return make_staged_collectives(world, device, chunk_bytes);
  }};
}

RouteUnderTest direct(std::int64_t segment_bytes) {
  return {make_direct_collectives, {.segment_bytes = segment_bytes}, DeviceKind::cpu, true};
}

RouteUnderTest chosen() {
  return {[](Communicator& world, Device& device) {
    std::vector<std::string> notices;
    return make_device_collectives(world, device, {}, notices);
  }};
}

/// Keeps a stream from going on until it is opened.
struct Gate final : Kernel {
  void run(const Launch& /*launch*/) override { open.wait(); }
  std::latch open{1};
};

TEST_CASE("the sums that suit a delayed device are right") {
  const int ranks = GENERATE(1, 2, 3, 4, 5);
  CAPTURE(ranks);
  CHECK_NOTHROW(exercise_route(ranks, chosen()));
}

TEST_CASE("staged sums are right with more chunks than slots") {
  const int ranks = GENERATE(2, 3, 5);
  const int chunk_bytes = GENERATE(72, 1000);
  CAPTURE(ranks, chunk_bytes);
  CHECK_NOTHROW(exercise_route(ranks, staged(chunk_bytes)));
}

TEST_CASE("direct sums are right, and give the device aligned segments") {
  const int ranks = GENERATE(2, 3, 5);
  const int segment_bytes = GENERATE(0, 8);
  CAPTURE(ranks, segment_bytes);
  CHECK_NOTHROW(exercise_route(ranks, direct(segment_bytes)));
}

TEST_CASE("starting and polling never block, and an urgent sum overtakes") {
  const RouteUnderTest kind = GENERATE(staged(64), direct(64));
  std::array<float, 2> urgent{1, 2};
  run_on_threads(2, [&](Communicator& world) {
    Gate gate;
    DeviceRank rank(world, kind);
    const auto held = rank.device->make_stream();
    held->run(gate, {});
    rank.route->start({rank.arena.data() + 64, 1000, DType::f32}, {}, *held);
    rank.route->poll();

    float& own = urgent.at(world.rank());
    rank.stream->copy(rank.arena.data(), &own, sizeof(own));
    rank.route->all_reduce({rank.arena.data(), 1, DType::f32}, *rank.stream);
    rank.stream->copy(&own, rank.arena.data(), sizeof(own));
    rank.finish();
    gate.open.count_down();
    rank.route->join(*rank.stream);
  });
  CHECK(urgent == std::array<float, 2>{3, 3});
}

TEST_CASE("a rank that stays away from a sum of device memory is blamed") {
  const auto [culprit, kind] = GENERATE(std::pair(0, staged(64)), std::pair(2, direct(64)));
  CHECK_THROWS_WITH(stall_route(culprit, kind),
                    Catch::StartsWith("rank " + std::to_string(culprit) + " (") &&
                        mentions("in step 4 stalled") && mentions("waited 0.3 s"));
}

TEST_CASE("a rank whose device is stuck is blamed") {
  const int ranks = GENERATE(1, 2);
  const auto body = [&](Communicator& world) {
    Gate gate;
    DeviceRank rank(world, chosen());
    if (world.rank() == ranks - 1) {
      rank.stream->run(gate, {});
      world.configure({.timeout = 300ms});
    }
    try {
      rank.route->all_reduce({rank.arena.data(), 3, DType::f64}, *rank.stream);
      rank.finish();
    } catch (const Error&) {
      gate.open.count_down();
      throw;
    }
  };
  CHECK_THROWS_WITH(run_on_threads(ranks, body),
                    mentions("rank " + std::to_string(ranks - 1) + " (") && mentions("stalled") &&
                        mentions("waited 0.3 s for its device"));
}

TEST_CASE("ranks that sum unlike lengths of device memory are told so") {
  const RouteUnderTest kind = GENERATE(staged(64), direct(64));
  const auto body = [&](Communicator& world) {
    DeviceRank rank(world, kind);
    rank.route->start({rank.arena.data(), 100 + world.rank(), DType::f32}, {}, *rank.stream);
    rank.route->join(*rank.stream);
  };
  CHECK_THROWS_WITH(run_on_threads(2, body), mentions("the ranks disagree"));
}

TEST_CASE("a broken transport does not hide the error that broke it") {
  const std::array<std::string, 2> hosts{"a", "b"};
  const Report broken{true, {}, {Cause::transport, ExitCode::failed, "NCCL failed."}};
  const Report failing{true, {}, {Cause::error, ExitCode::failed, "no space left."}};
  CHECK(diagnose(std::array{broken, failing}, hosts).text == "rank 1 (b): no space left.");
  CHECK(diagnose(std::array{broken, Report{true}}, hosts).text == "rank 0 (a): NCCL failed.");
}

TEST_CASE("the route follows from the devices and the options") {
  using enum Collective;
  std::vector<std::string> notices;
  const auto route = [&](const RouteInputs& job) { return choose_route(job, notices); };
  for (const Collective collective : {automatic, ring, mpi}) {
    CHECK(route({collective, DeviceKind::cpu, false}) == Route::host);
  }
  for (const Collective collective : {automatic, ring, nccl}) {
    CHECK(route({.collective = collective, .ranks = 1}) == Route::local);
    CHECK(route({.collective = collective, .reaches_gpus = true}) == Route::nccl);
  }
  CHECK(route({.collective = mpi, .shared = true}) == Route::staged);
  CHECK(route({.collective = mpi, .reaches_gpus = true}) == Route::direct);
  CHECK(route({.collective = ring, .shared = true, .distinct_host_ids = true}) == Route::nccl);
  CHECK(route({.collective = nccl, .shared = true, .distinct_host_ids = true}) == Route::nccl);
  CHECK(notices.empty());

  CHECK(route({.shared = true, .distinct_host_ids = true}) == Route::staged);
  CHECK(route({.collective = ring, .shared = true, .reaches_gpus = true}) == Route::direct);
  REQUIRE(notices.size() == 2);
  CHECK_THAT(notices[0], mentions("share a GPU"));

  CHECK_THROWS_AS(route({nccl, DeviceKind::cpu, false}), InputError);
  CHECK_THROWS_AS(route({.collective = nccl, .shared = true}), InputError);
}

}  // namespace
}  // namespace lockstep::test
