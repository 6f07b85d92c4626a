// The communicator over threads. Catch2's assertions are not thread-safe, so ranks leave their
// results for the main thread.
#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <latch>
#include <limits>
#include <random>
#include <stdexcept>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

#include "collectives/exercises.hpp"
#include "collectives/failure.hpp"
#include "support/catch.hpp"

namespace lockstep {
namespace {

using namespace std::chrono_literals;
using test::mentions;
using Body = std::function<void(Communicator&)>;

/// What `body` returns on each rank.
template <class Function>
auto results_of(int ranks, Function body) {
  std::vector<std::invoke_result_t<Function, Communicator&>> results(
      static_cast<std::size_t>(ranks));
  run_on_threads(ranks, [&](Communicator& world) {
    results[static_cast<std::size_t>(world.rank())] = body(world);
  });
  return results;
}

TEST_CASE("every collective is right on 1 to 15 ranks, from length 0 and with tiny segments") {
  const int ranks = GENERATE(range(1, 16));
  CAPTURE(ranks);
  CHECK_NOTHROW(run_on_threads(ranks, [&](Communicator& world) {
    for (const int count : {0, 1, ranks - 1, ranks + 1, 1000}) {
      test::exercise_each_collective(world, count);
    }
    test::exercise_texts(world);
    world.configure({.segment_bytes = 8});
    test::exercise_each_collective(world, 19 * ranks + 2);
    test::exercise_overlap(world, 19 * ranks + 2);
  }));
}

TEST_CASE("shares of several default segments are right") {
  CHECK_NOTHROW(run_on_threads(3, [](Communicator& world) {
    test::exercise_each_collective(world, 500'003);
    test::exercise_overlap(world, 500'003);
  }));
}

TEST_CASE("all ranks get the same bits, in every run and with any segment size") {
  const auto run = [](std::int64_t segment_bytes) {
    return results_of(5, [&](Communicator& world) {
      world.configure({.segment_bytes = segment_bytes});
      std::mt19937 random(static_cast<unsigned>(world.rank()));
      std::vector<float> values(1001);
      for (float& value : values) value = std::lognormal_distribution<float>(0, 3)(random);
      world.all_reduce(values);
      return values;
    });
  };
  const auto first = run(0);
  CHECK(std::ranges::count(first, first.front()) == 5);
  CHECK(run(0) == first);
  CHECK(run(24) == first);
}

TEST_CASE("every type reduces") {
  const DType dtype =
      GENERATE(DType::u8, DType::i8, DType::u16, DType::i16, DType::u32, DType::i32, DType::u64,
               DType::i64, DType::f16, DType::bf16, DType::f32, DType::f64);
  CAPTURE(to_string(dtype));
  const auto reduce = [&](Reduction reduction) {
    return results_of(3,
                      [&](Communicator& world) {
                        const double rank = world.rank();
                        std::vector<double> values{rank, 9 - rank, 40, 10 * rank * rank};
                        std::array<std::uint64_t, 4> stored{};
                        convert(values.data(), DType::f64, stored.data(), dtype, 4);
                        world.all_reduce({stored.data(), 4, dtype}, reduction);
                        convert(stored.data(), dtype, values.data(), DType::f64, 4);
                        return values;
                      })
        .back();
  };
  CHECK(reduce(Reduction::sum) == std::vector<double>{3, 24, 120, 50});
  CHECK(reduce(Reduction::min) == std::vector<double>{0, 7, 40, 0});
  CHECK(reduce(Reduction::max) == std::vector<double>{2, 9, 40, 40});
}

TEST_CASE("one rank's NaN reaches all ranks") {
  const Reduction reduction = GENERATE(Reduction::sum, Reduction::min, Reduction::max);
  const auto results = results_of(4, [&](Communicator& world) {
    std::vector<float> values(203, 1);
    for (auto i = static_cast<std::size_t>(world.rank()); i < values.size(); i += 4) {
      values[i] = std::numeric_limits<float>::quiet_NaN();
    }
    world.all_reduce(values, reduction);
    return std::ranges::count_if(values, [](float value) { return std::isnan(value); });
  });
  CHECK(results == std::vector<std::ptrdiff_t>(4, 203));
}

TEST_CASE("no rank leaves a barrier before all have come") {
  std::atomic<int> arrived = 0;
  const auto seen = results_of(7, [&](Communicator& world) {
    ++arrived;
    world.barrier();
    return arrived.load();
  });
  CHECK(seen == std::vector(7, 7));
}

TEST_CASE("a small all-reduce overtakes a large one") {
  // The large one needs thousands of turns of both ranks, and the small one a handful.
  const auto unreduced = results_of(2, [](Communicator& world) {
    world.configure({.collective = Collective::ring, .segment_bytes = 8});
    const Buffer memory = world.allocate(20'000 * sizeof(double));
    const std::span large(memory.as<double>(), 20'000);
    std::ranges::fill(large, 1);
    std::array<double, 1> small{};
    const Request request = world.start_all_reduce(large);
    world.all_reduce(small);
    const auto left = std::ranges::count(large, 1);  // In the ring, only this rank touches them.
    world.wait(request);
    if (std::ranges::count(large, 2) != 20'000) throw Error("the large sum is wrong.");
    return left;
  });
  CHECK(std::ranges::min(unreduced) > 10'000);
}

TEST_CASE("a mismatch shows both sides") {
  const auto check = [](const std::string& odd_call, const Body& odd_one) {
    const auto body = [&](Communicator& world) {
      world.set_step(12);
      std::vector<float> values(10);
      world.rank() == 2 ? odd_one(world) : world.all_reduce(values);
    };
    CHECK_THROWS_WITH(run_on_threads(4, body),
                      mentions("disagree on collective 1") && mentions("rank 2 (") &&
                          mentions("in step 12 called all_reduce (sum) of 10 f32") &&
                          mentions(odd_call));
  };
  std::vector<float> ten(10);
  std::vector<float> many(5000);
  check("of 5,000 f32", [&](Communicator& w) { w.all_reduce(many); });
  check("of 0 f32", [](Communicator& w) { w.all_reduce(std::span<float>()); });
  check("of 10 i32", [&](Communicator& w) { w.all_reduce({ten.data(), 10, DType::i32}); });
  check("(max)", [&](Communicator& w) { w.all_reduce(ten, Reduction::max); });
  check("from rank 3", [&](Communicator& w) { w.broadcast(ten, 3); });
  check("called barrier", [](Communicator& w) { w.barrier(); });
  check("called finalize", [](Communicator&) {});
  check("other communicator options", [&](Communicator& w) {
    w.configure({.segment_bytes = 8});
    w.all_reduce(ten);
  });
}

TEST_CASE("a rank that throws ends the others, and its exception comes back") {
  const auto body = [](Communicator& world) {
    std::vector<float> values(100'000);
    const Request request = world.start_all_reduce(values);
    world.progress();
    if (world.rank() == 3) throw std::domain_error("rank 3's own");
    world.wait(request);
  };
  CHECK_THROWS_AS(run_on_threads(5, body), std::domain_error);
}

TEST_CASE("on threads, abort throws the error of its exit code") {
  const auto body = [](Communicator& world) {
    if (world.rank() == 1) world.abort(ExitCode::bad_input, "no such file");
    world.barrier();
  };
  CHECK_THROWS_MATCHES(run_on_threads(3, body), InputError, Catch::Message("no such file"));
}

TEST_CASE("a stalled rank is blamed, and not the neighbour that waited") {
  const int culprit = GENERATE(0, 2);
  std::latch past_barrier(4);
  std::latch others_gave_up(3);
  const auto body = [&](Communicator& world) {
    world.set_step(world.rank() == culprit ? 4 : 5);
    world.barrier();
    past_barrier.arrive_and_wait();
    if (world.rank() == culprit) return others_gave_up.wait();
    world.configure({.timeout = 300ms});
    std::vector<float> values(10);
    try {
      world.all_reduce(values);
    } catch (const Error&) {
      others_gave_up.count_down();
      throw;
    }
  };
  CHECK_THROWS_WITH(run_on_threads(4, body),
                    Catch::StartsWith("rank " + std::to_string(culprit) + " (") &&
                        mentions("in step 4 stalled after starting collective 1, barrier") &&
                        mentions("waited 0.3 s in collective 2, all_reduce (sum) of 10 f32"));
}

TEST_CASE("misuse is refused") {
  std::vector<float> values(3);
  const auto alone = [](const Body& body) { run_on_threads(1, body); };
  CHECK_THROWS_AS(run_on_threads(0, [](Communicator&) {}), InputError);
  CHECK_THROWS_AS(alone([](Communicator& w) { w.configure({.timeout = 0s}); }), InputError);
  CHECK_THROWS_AS(alone([](Communicator& w) { w.configure({.segment_bytes = -1}); }), InputError);
  CHECK_THROWS_WITH(alone([&](Communicator& w) { w.broadcast(values, 1); }), mentions("the root"));
  CHECK_THROWS_WITH(alone([](Communicator& w) {
                      w.all_gather({nullptr, 1, DType::u8});
                    }),
                    mentions("memory"));
  CHECK_THROWS_WITH(alone([](Communicator& w) { w.wait({9}); }), mentions("did not start"));
  CHECK_THROWS_WITH(alone([&](Communicator& w) { w.start_all_reduce(values); }),
                    mentions("never waited for"));
  CHECK_THROWS_WITH(alone([](Communicator& w) {
                      w.finalize();
                      w.barrier();
                    }),
                    mentions("after finalize"));
}

TEST_CASE("the diagnosis names the cause, and not the failures that follow from it") {
  using namespace collectives;
  const std::vector<std::string> hosts{"a", "b", "c"};
  const Call call{.sequence = 9};
  const Report waiting{true, {3, call, true}};
  const Report tired{true, waiting.status, timed_out(call, 60s)};
  const Report failed{true, {3, call}, {Cause::error, ExitCode::bad_input, "bad."}};
  const auto text = [&](const std::vector<Report>& all) { return diagnose(all, hosts).text; };

  CHECK(text({failed, failed, failed}) == "bad.");
  CHECK(text({tired, waiting, failed}) == "rank 2 (c) in step 3: bad.");
  CHECK(text({waiting, failed, failed}) == "rank 1 (b) in step 3, and 1 other rank: bad.");
  CHECK(diagnose(std::vector{tired, waiting, failed}, hosts).code == ExitCode::bad_input);
  CHECK_THAT(text({{}, tired, {}}), mentions("no answer from rank 0 (a) and rank 2 (c)"));
  CHECK_THAT(text({tired, waiting, waiting}), mentions("all ranks are waiting"));
  // This one has started more than the others, but does not advance it.
  const Report ahead{true, {3, {.sequence = 11}}};
  CHECK_THAT(text({tired, ahead, waiting}), mentions("rank 1 (b) in step 3 stalled"));

  const Report freeing{true, {3, call, false, true, {"cudaFree"}}};
  const Report overdue{true, freeing.status, blocked_too_long("cudaFree", 60s)};
  const Report polling{true, {3, call, true, true, {"cudaEventQuery"}}};
  CHECK_THAT(text({tired, waiting, freeing}),
             Catch::StartsWith("rank 2 (c) in step 3 is blocked in cudaFree, while\nrank 0 (a)"));
  CHECK_THAT(text({overdue, polling, freeing}),
             Catch::StartsWith("rank 0 (a) in step 3 and rank 2 (c) in step 3 are blocked in "
                               "cudaFree,\nrank 1 (b) in step 3 is blocked in cudaEventQuery"));
  CHECK_THAT(text({overdue, ahead, freeing}),
             Catch::StartsWith("rank 0 (a) in step 3 and rank 2 (c) in step 3 are blocked in") &&
                 mentions("such call: rank 1 (b) in step 3, after") && !mentions("stalled"));
  CHECK_THAT(text({tired, ahead, freeing}),
             Catch::StartsWith("rank 1 (b) in step 3 stalled") &&
                 mentions("rank 2 (c) in step 3 is blocked in cudaFree"));
  CHECK_THAT(text({overdue, freeing, {}}),
             Catch::StartsWith("no answer from rank 2") && mentions("60 s in cudaFree"));
  CHECK_THAT(text({tired, freeing, {}}), mentions("rank 1 (b) in step 3 is blocked in cudaFree"));
}

}  // namespace
}  // namespace lockstep
