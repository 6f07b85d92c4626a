// The code that calls NCCL, against a fake of the library.
#include <array>
#include <cstdlib>
#include <latch>

#include "collectives/device_rig.hpp"
#include "collectives/devices/routes.hpp"
#include "collectives/fake_nccl.hpp"
#include "collectives/mpi/launch.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

RouteUnderTest on_gpus(const CommunicatorOptions& options, bool shared = false) {
  return {[=](Communicator& world, Device& device) {
            std::vector<std::string> notices;
            return collectives::make_device_collectives(world, device, {shared}, notices);
          },
          options, DeviceKind::cuda};
}

std::string description(const RouteUnderTest& kind) {
  std::string text;
  run_on_threads(2, [&](Communicator& world) {
    const DeviceRank rank(world, kind);
    if (world.rank() == 0) text = rank.route->description();
  });
  return text;
}

int open_communicators() {
  const NcclCounts counts = nccl_counts();
  return counts.created - counts.destroyed - counts.aborted;
}

/// Sets a variable of the environment, or unsets it for null. It is unset in the end.
struct NcclVariable {
  NcclVariable(const char* variable, const char* value) : name(variable) {
    REQUIRE((value != nullptr ? setenv(name, value, 1) : unsetenv(name)) == 0);
  }
  ~NcclVariable() { unsetenv(name); }
  const char* name;
};

TEST_CASE("GPUs use NCCL, unless they are shared or MPI is asked for") {
  CHECK(description(on_gpus({})) == "NCCL's all-reduce");
  CHECK(description(on_gpus({Collective::ring})) == "ring over NCCL");
  CHECK_THAT(description(on_gpus({Collective::mpi})), mentions("staged"));
  CHECK_THAT(description(on_gpus({Collective::ring}, true)), mentions("staged"));
  CHECK_THROWS_AS(description(on_gpus({Collective::nccl}, true)), InputError);
}

TEST_CASE("sums over NCCL are right, also when replayed, and end in order") {
  const int ranks = GENERATE(2, 3, 5);
  const CommunicatorOptions options =
      GENERATE(CommunicatorOptions{}, CommunicatorOptions{Collective::ring},
               CommunicatorOptions{.collective = Collective::ring, .segment_bytes = 8});
  CAPTURE(ranks, options.collective, options.segment_bytes);
  const int destroyed = nccl_counts().destroyed;
  CHECK_NOTHROW(exercise_route(ranks, on_gpus(options)));
  CHECK(nccl_counts().destroyed == destroyed + ranks);
}

TEST_CASE("sums over NCCL are right when the user has made its calls block") {
  const NcclVariable blocking("NCCL_COMM_BLOCKING", "1");
  const int destroyed = nccl_counts().destroyed;
  CHECK_NOTHROW(exercise_route(3, on_gpus({GENERATE(Collective::nccl, Collective::ring)})));
  CHECK(nccl_counts().destroyed == destroyed + 3);
}

TEST_CASE("only the start of MPI sets NCCL's default, and the user's own setting wins") {
  const bool asked = GENERATE(false, true);
  const NcclVariable registers("NCCL_GRAPH_REGISTER", asked ? "1" : nullptr);
  description(on_gpus({}));
  CHECK((std::getenv(registers.name) != nullptr) == asked);
  collectives::prepare_mpi();
  const char* const value = std::getenv(registers.name);
  CHECK(std::string(value != nullptr ? value : "") == (asked ? "1" : "0"));
}

TEST_CASE("NCCL's end has the plain timeout, and its abort at most 20 s") {
  const auto time_to_end = [](std::chrono::milliseconds timeout, bool abandons) {
    run_on_threads(2, [&](Communicator& world) {
      DeviceRank rank(world, on_gpus({.timeout = timeout}));
      if (abandons) rank.route->abandon();
    });
    return nccl_time_to_end();
  };
  CHECK(time_to_end(5min, false) == 5min);
  CHECK(time_to_end(5min, true) == 20s);
  CHECK(time_to_end(19s, true) == 19s);
}

TEST_CASE("NCCL ends while others still have graphs that hold it") {
  const bool abandons = GENERATE(false, true);
  const NcclCounts before = nccl_counts();
  std::latch all_done(2);
  const auto body = [&](Communicator& world) {
    std::array<std::unique_ptr<CapturedGraph>, 2> graphs;
    DeviceRank rank(world, on_gpus({.timeout = 20s}));
    for (std::unique_ptr<CapturedGraph>& graph : graphs) {
      graph = rank.route->capture(*rank.stream, [&] {
        rank.route->all_reduce({rank.arena.data(), 5, DType::f32}, *rank.stream);
      });
      graph->replay(*rank.stream);
    }
    rank.finish();
    graphs[0].reset();
    all_done.arrive_and_wait();
    abandons ? rank.route->abandon() : rank.route.reset();
    graphs[1]->replay(*rank.stream);
  };
  CHECK_THROWS_WITH(run_on_threads(2, body), mentions("NCCL was shut down"));
  CHECK(nccl_counts().aborted - before.aborted == (abandons ? 2 : 0));
  CHECK(open_communicators() == 0);
}

TEST_CASE("a rank that stays away from NCCL is blamed, and the others' streams end") {
  const Collective collective = GENERATE(Collective::nccl, Collective::ring);
  const int aborted = nccl_counts().aborted;
  CHECK_THROWS_WITH(stall_route(1, on_gpus({collective})),
                    Catch::StartsWith("rank 1 (") && mentions("in step 4 stalled") &&
                        mentions("waited 0.3 s in a collective over NCCL"));
  CHECK(nccl_counts().aborted == aborted + 2);
  CHECK(open_communicators() == 0);
}

TEST_CASE("NCCL's start has a deadline") {
  std::latch gave_up(1);
  const auto body = [&](Communicator& world) {
    if (world.rank() == 1) {
      std::array<char, 128> id{};
      world.broadcast({id.data(), id.size(), DType::u8});
      return gave_up.wait();
    }
    const auto device = make_delayed_device();
    world.configure({.timeout = 1s});
    try {
      collectives::make_nccl_collectives(world, *device);
    } catch (const Error&) {
      gave_up.count_down();
      throw;
    }
  };
  CHECK_THROWS_WITH(run_on_threads(2, body), Catch::StartsWith("rank 1 (") &&
                                                 mentions("waited 1 s in ncclCommInitRankConfig"));
  CHECK(open_communicators() == 0);
}

TEST_CASE("an error that NCCL reports later ends the job, even if the sum has ended") {
  const Collective collective = GENERATE(Collective::nccl, Collective::ring);
  const auto body = [&](Communicator& world) {
    DeviceRank rank(world, on_gpus({collective}));
    rank.route->all_reduce({rank.arena.data(), 5 + world.rank(), DType::f32}, *rank.stream);
    rank.finish();
  };
  CHECK_THROWS_WITH(run_on_threads(2, body), mentions("NCCL failed") && mentions("invalid usage"));
  CHECK(open_communicators() == 0);
}

}  // namespace
}  // namespace lockstep::test
