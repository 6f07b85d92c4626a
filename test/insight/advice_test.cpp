// From made-up times to the closing report. No clock takes part.
#include "profile/advice.hpp"

#include <cmath>
#include <functional>
#include <vector>

#include "profile/trace.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

using Lines = std::vector<std::string>;

/// What one rank does in a step, in milliseconds.
struct Doing {
  double input = 0;
  std::vector<double> segments;
  double before = 0;
  std::int64_t examples = 8;
};

/// Steps that end `total` ms after the last on all ranks. 150 are more than one exchange holds.
TimeBreakdown breakdown_of(int ranks, double total,
                           const std::function<Doing(int rank, int step)>& doing,
                           bool asynchronous = false) {
  std::vector<TimeBreakdown> breakdowns(ranks);
  run_on_threads(ranks, [&](Communicator& communicator) {
    StepProfiler profiler(communicator, asynchronous);
    profiler.add({.total = 100, .input = 50}, 1, 1);
    profiler.clear();
    for (int step = 0; step < 150; ++step) {
      const Doing own = doing(communicator.rank(), step);
      StepTimes times{.total = (total - own.before) / 1000, .input = own.input / 1000};
      times.before = own.before / 1000;
      times.exposed = times.total - times.input;
      for (std::size_t segment = 0; segment < own.segments.size(); ++segment) {
        times.segments.at(segment) = static_cast<float>(own.segments[segment] / 1000);
        times.exposed -= own.segments[segment] / 1000;
      }
      profiler.add(times, 1, own.examples);
    }
    breakdowns[communicator.rank()] = profiler.finish();
  });
  CHECK(breakdowns.back().split.input == breakdowns[0].split.input);
  CHECK(breakdowns.back().split.compute == breakdowns[0].split.compute);
  return breakdowns[0];
}

/// Input, compute, communication and waiting, to the microsecond.
std::vector<double> parts(const TimeBreakdown& breakdown) {
  const StepSplit& split = breakdown.split;
  std::vector all{split.input, split.compute, split.communication, split.waiting};
  for (double& part : all) part = std::round(1000 * part) / 1000;
  return all;
}

const JobTraits two_hosts{
    .hosts = {"a", "b"}, .may_balance = true, .could_send_less = true, .may_profile = true};

}  // namespace

TEST_CASE("ranks that keep pace are bound by compute") {
  const TimeBreakdown breakdown = breakdown_of(2, 20, [](int, int) { return Doing{0.2, {19}}; });
  CHECK(parts(breakdown) == std::vector{0.2, 19., 0.8, 0.});
  CHECK(advice(breakdown, two_hosts) ==
        Lines{"a step took 20.0 ms: input 1%, compute 95%, communication 4%, waiting 0%",
              "compute is the bottleneck: more ranks should speed the job up, and "
              "`FitOptions::profile` shows each "
              "operation"});
}

TEST_CASE("what all ranks wait for is communication") {
  const TimeBreakdown breakdown = breakdown_of(2, 40, [](int, int) { return Doing{0, {10}}; });
  CHECK(advice(breakdown, two_hosts) ==
        Lines{"a step took 40.0 ms: input 0%, compute 25%, communication 75%, waiting 0%",
              "communication is the bottleneck: 30.0 ms of all-reduce a step is not overlapped "
              "with backward",
              "try a larger `FitOptions::batch_size`, `TrainerOptions::compression = "
              "Compression::bf16`, `TrainerOptions::sync_every = 8`, or a faster link "
              "(train_app doctor measures it)"});
  // Nothing is compressed in shared memory.
  CHECK(advice(breakdown,
               {.hosts = {"a", "a"}, .synchronized_batch_norm = true, .could_send_less = true})
            .back() ==
        "try a larger `FitOptions::batch_size`, `TrainerOptions::batch_norm = BatchNorm::local`, "
        "`TrainerOptions::sync_every = 8`, or fewer ranks");
}

TEST_CASE("the wait for one rank's input is input") {
  const TimeBreakdown breakdown = breakdown_of(4, 41, [](int rank, int) {
    return Doing{rank == 2 ? 30. : 0., {10}};
  });
  CHECK(parts(breakdown) == std::vector{30., 10., 1., 0.});
  CHECK(advice(breakdown, {.hosts = {"a", "a", "b", "b"}})[1] ==
        "input is the bottleneck: rank 2 (b) waits 30.0 ms for a batch, and the others for it");

  const TimeBreakdown all = breakdown_of(2, 41, [](int, int) { return Doing{30, {10}}; });
  CHECK_THAT(advice(all, two_hosts)[1], mentions("input is the bottleneck: steps wait"));
}

TEST_CASE("a slow rank is named, and input that it hides is not blamed") {
  const TimeBreakdown breakdown = breakdown_of(2, 31, [](int rank, int) {
    return rank == 1 ? Doing{0, {30}} : Doing{15, {10}};
  });
  CHECK(parts(breakdown) == std::vector{0., 20., 1., 10.});
  const Lines lines = advice(breakdown, two_hosts);
  CHECK(lines[1] ==
        "waiting is the bottleneck: rank 1 (b) computes for 30.0 ms a step, and the others for "
        "10.0 ms");
  CHECK(lines[2] == "try `FitOptions::balance`, and check what else runs on that rank's cores");
  CHECK(advice(breakdown, {.hosts = {"a", "b"}})[2] == "check what else runs on that rank's cores");
}

TEST_CASE("a rank with a larger share is not a slow one") {
  const TimeBreakdown breakdown = breakdown_of(2, 21, [](int rank, int) {
    return rank == 0 ? Doing{0, {20}, 0, 2} : Doing{0, {10}, 0, 1};
  });
  CHECK(advice(breakdown, two_hosts)[2] ==
        "it has more examples: try a `FitOptions::batch_size` that is a multiple of 2");
}

TEST_CASE("lateness that moves between ranks is waiting, and no rank's fault") {
  const auto check = [](const TimeBreakdown& breakdown, const std::vector<double>& expected) {
    CHECK(parts(breakdown) == expected);
    CHECK_THAT(advice(breakdown, two_hosts)[1], mentions("no rank is always slow"));
  };
  // From step to step.
  check(breakdown_of(2, 31,
                     [](int rank, int step) {
                       return Doing{0, {rank == step % 2 ? 30. : 10.}};
                     }),
        {0, 20, 1, 10});
  // Between the sums of one step, in which both ranks wait equally long.
  check(breakdown_of(2, 31,
                     [](int rank, int) {
                       return rank == 0 ? Doing{0, {15, 5}} : Doing{0, {5, 15}};
                     }),
        {0, 20, 1, 10});
  // In work between the steps, such as a callback's.
  check(breakdown_of(2, 31,
                     [](int rank, int) {
                       return Doing{0, {10}, rank == 0 ? 20. : 0.};
                     }),
        {0, 10, 1, 10});
}

TEST_CASE("the report says only what is known") {
  const TimeBreakdown alone = breakdown_of(1, 10, [](int, int) { return Doing{4, {6}}; });
  CHECK(advice(alone, {.hosts = {"a"}})[0] == "a step took 10.0 ms: input 40%, compute 60%");
  CHECK_THAT(advice(alone, {.hosts = {"a"}})[1], mentions("steps wait for their batches"));

  const TimeBreakdown gpus = breakdown_of(
      2, 10,
      [](int rank, int) {
        return Doing{rank * 0.5, {1}};
      },
      true);
  CHECK((std::isnan(gpus.split.communication) && std::isnan(gpus.split.waiting)));
  CHECK(advice(gpus, two_hosts)[0] ==
        "a step took 10.0 ms: input 5%, compute, communication and waiting 95%");

  TimeBreakdown brief = alone;
  brief.steps = 2;
  CHECK(advice(brief, {.hosts = {"a"}})[1] == "that is from 2 steps, too few to say what to try");
}

TEST_CASE("evaluation and checkpoints are named where they matter") {
  const TimeBreakdown breakdown = breakdown_of(1, 10, [](int, int) { return Doing{0, {10}}; });
  CHECK(advice(breakdown, {.hosts = {"a"}, .evaluation = 0.09, .checkpoints = 0.01}).size() == 2);
  CHECK(advice(breakdown, {.hosts = {"a"}, .evaluation = 0.4, .checkpoints = 0.2}).back() ==
        "evaluation took 40% of the run: try a larger `FitOptions::eval_every`; checkpoints took "
        "20% of the "
        "run: try a larger `CheckpointOptions::steps`");
}

TEST_CASE("barriers bound the difference of two clocks") {
  const std::vector<BarrierTimes> rank_0{{0, 100}, {200, 210}, {300, 500}};
  // A clock that is 5000 ahead.
  const std::vector<BarrierTimes> own{{5090, 5110}, {5120, 5204}, {5496, 5520}};
  const ClockReading first = compare_clocks(own, rank_0);
  CHECK((first.time == 5520 && first.offset == 5000 && first.error == 4));
  CHECK(compare_clocks(std::vector<BarrierTimes>{{90, 300}}, rank_0).offset == 0);

  // It gains one in a thousand.
  const ClockReading last{first.time + 1'000'000, 6000};
  CHECK(to_common_clock(first.time, first, last) == 520);
  CHECK(to_common_clock(first.time + 500'000, first, last) == 520 + 499'500);
}

}  // namespace lockstep::test
