// Runs that stop and go on. The measure is always the unbroken run.
#include <mutex>
#include <thread>

#include "runs/job.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

TEST_CASE("a run that stops at any one step goes on to the unbroken run's bytes") {
  const TempDir folder;
  Job unbroken{folder / "unbroken"};
  REQUIRE(unbroken.run().examples_seen == 66);
  for (int step = 1; step < 12; ++step) {
    CAPTURE(step);
    Job job = unbroken.in(folder / std::to_string(step));
    const FitResult stopped = job.run(step);
    CHECK((stopped.stopped() && stopped.ending == Ending::step && stopped.steps == step));
    CHECK(job.read("stopped.json")["reason"] == "step");
    CHECK_FALSE(fs::exists(job.out / "summary.json"));
    // With the same options, it does not stop there again.
    CHECK(job.run(step).ending == Ending::finished);
    check_same_run(job, unbroken);
  }
}

TEST_CASE("a run that is out of time in every job still advances, and loses no evaluation") {
  const TempDir folder;
  Job unbroken{folder / "unbroken"};
  unbroken.options.eval_every = 5;
  unbroken.run();
  Job job = unbroken.in(folder / "run");
  job.runs_ahead = GENERATE(false, true);
  job.options.max_time = 0ms;
  std::vector<int> stops;
  for (FitResult result; (result = job.run()).stopped() && stops.size() < 20;) {
    CHECK(job.read("stopped.json")["reason"] == "time");
    stops.push_back(static_cast<int>(result.steps));
    // The first stop at a step comes before its evaluation.
    if (stops.back() == 5)
      CHECK(result.validation.has_value() == (std::ranges::count(stops, 5) == 2));
  }
  CHECK(stops == (job.runs_ahead ? std::vector{2, 4, 5, 5, 7, 9, 10, 10, 12}
                                 : std::vector{1, 2, 3, 4, 5, 5, 6, 7, 8, 9, 10, 10, 11, 12}));
  check_same_run(job, unbroken);
}

TEST_CASE("a run goes from 4 ranks to 3 and to 1, with every example once an epoch") {
  const TempDir folder;
  Job unbroken{folder / "unbroken", 4};
  unbroken.run();

  std::mutex mutex;
  std::vector<std::pair<std::int64_t, std::int64_t>> read;
  Job job = unbroken.in(folder / "run");
  job.data = std::make_shared<Probe>(22, [&](const data::ExampleKey& key, float&) {
    const std::lock_guard lock(mutex);
    read.emplace_back(key.epoch, key.id);
  });
  // A job reads ahead of where it stops, so an example counts for the last job that read it.
  std::map<std::pair<std::int64_t, std::int64_t>, int> reader;
  std::map<int, std::int64_t> trained;
  std::int64_t seen = 0;
  for (const auto& [ranks, stop] : {std::pair{4, 2}, {3, 7}, {1, 0}}) {
    job.ranks = ranks;
    trained[ranks] = job.run(stop).examples_seen - seen;
    seen += trained[ranks];
    CHECK(std::set(read.begin(), read.end()).size() == read.size());
    for (const auto& example : std::exchange(read, {})) reader[example] = ranks;
  }
  std::map<int, std::int64_t> counted;
  for (const auto& [example, ranks] : reader) ++counted[ranks];
  CHECK((seen == 66 && counted == trained));
  CHECK(relative_distance(job, unbroken) < 2e-3);
}

TEST_CASE("a checkpoint does not depend on how the update is shared") {
  const TempDir folder;
  Job unbroken{folder / "unbroken", 3};
  unbroken.trainer.update = UpdateMode::replicated;
  unbroken.run();
  Job job = unbroken.in(folder / "run");
  for (const int step : {3, 6, 9, 0}) {
    job.trainer.update = step % 2 == 0 ? UpdateMode::replicated : UpdateMode::sharded;
    job.run(step);
  }
  CHECK(relative_distance(job, unbroken) < 2e-3);
}

TEST_CASE("the last few checkpoints and the best are kept") {
  const TempDir folder;
  Job job{folder / "steps"};
  job.runs_ahead = GENERATE(false, true);
  job.options.checkpoints = {.steps = 5, .keep = 2};
  // The loss falls, so this makes the first evaluation the best.
  job.options.validation = job.data;
  job.options.monitor.higher_is_better = true;
  const Best best = job.run().best.value();
  REQUIRE(best.step == 4);
  CHECK(job.checkpoints() == std::vector{4, 10, 12});

  const fs::path model = job.out / job.read("summary.json")["best"]["model"].get<std::string>();
  double loss = 0;
  on_ranks(1, [&](Strategy& strategy) {
    loss = Trainer(strategy, job.model, job.optimizer, {.init = model})
               .evaluate(job.data, 7)
               .metrics.at("loss");
  });
  CHECK(loss == Approx(best.value));

  Job by_clock = job.in(folder / "clock");
  by_clock.options.checkpoints = {.interval = 0ms, .keep = 99};
  by_clock.run();
  CHECK(by_clock.checkpoints().front() == (job.runs_ahead ? 2 : 1));
  check_same_run(by_clock, job);
}

TEST_CASE("when the best changes faster than the disk writes, the very best is still saved") {
  const TempDir folder;
  Job job{folder / "run"};
  job.options = {.steps = 30, .batch_size = 22, .validation = job.data, .checkpoints = {.keep = 1}};
  // The rate jumps after step 20, and the loss with it.
  job.options.schedule = {.decay = optim::Decay::step, .milestones = {20}, .factor = 1e4};
  const int best = static_cast<int>(job.run().best.value().step);
  CHECK((best > 10 && best <= 20));
  CHECK(job.checkpoints() == std::vector{best, 30});
}

TEST_CASE("without checkpoints a run still saves when stopped, and is known to be finished") {
  const TempDir folder;
  Job job{folder / "never"};
  job.options.checkpoints.enabled = false;
  const FitResult first = job.run();
  CHECK_FALSE(fs::exists(job.out / "checkpoints"));
  const TensorMap trained = job.variables;
  CHECK(job.run().train_loss == first.train_loss);
  CHECK(job.variables == trained);

  Job stopped = job.in(folder / "stopped");
  stopped.run(5);
  stopped.run();
  CHECK(stopped.checkpoints() == std::vector{5});
  CHECK(stopped.variables == trained);
  ++job.options.epochs;
  check_refused(job, "no checkpoint to go on from");
}

TEST_CASE("a finished run is left as it is, and a longer one extends it") {
  const TempDir folder;
  Job unbroken{folder / "unbroken"};
  unbroken.options.schedule = {};
  unbroken.run();

  Job job = unbroken.in(folder / "run");
  job.options.epochs = 2;
  const FitResult first = job.run();
  const auto before = contents(job.out);
  const TensorMap trained = job.variables;
  const FitResult again = job.run();
  CHECK((!again.stopped() && again.steps == 8 && again.replica_hashes == first.replica_hashes));
  CHECK(again.validation->metrics == first.validation->metrics);
  CHECK((contents(job.out) == before && job.variables == trained));

  job.options.epochs = 0;
  job.options.steps = 12;
  job.run(9);
  CHECK_FALSE(fs::exists(job.out / "summary.json"));
  job.run();
  check_same_run(job, unbroken);
  job.options.steps = 11;
  check_refused(job,
                "a run of `FitOptions::steps = 12`, which `FitOptions::steps = 11` would shorten");
}

TEST_CASE("patience ends a run, counts across a resume, and can be raised") {
  const TempDir folder;
  Job unbroken{folder / "unbroken"};
  unbroken.model = tiny_model();
  // No evaluation is better than the first.
  unbroken.optimizer = optim::Sgd{.lr = 0};
  unbroken.options.eval_every = 2;
  unbroken.options.monitor.patience = 3;
  const FitResult result = unbroken.run();
  CHECK((result.ending == Ending::patience && !result.stopped()));
  CHECK((result.steps == 8 && result.best->step == 2));

  Job job = unbroken.in(folder / "run");
  job.run(5);
  job.run();
  check_same_run(job, unbroken);
  CHECK(job.run().ending == Ending::patience);
  job.options.monitor.patience = 4;
  CHECK(job.run().steps == 10);
}

TEST_CASE("an evaluation that takes one rank longer than the timeout does not end the run") {
  std::mutex one_at_a_time;
  // Of each batch of two, rank 1 reads the second.
  const auto slow = std::make_shared<Probe>(60, [&](const data::ExampleKey& key, float&) {
    if (key.id % 2 == 0) return;
    const std::lock_guard lock(one_at_a_time);
    std::this_thread::sleep_for(100ms);
  });
  std::int64_t evaluated = 0;
  on_ranks(2, [&](Strategy& strategy) {
    Trainer trainer(strategy, tiny_model(), optim::Sgd{});
    strategy.communicator().configure({.timeout = 2s});
    const FitResult result =
        trainer.fit(tiny_data(2), {.steps = 1, .batch_size = 2, .validation = slow});
    if (strategy.rank() == 0) evaluated = result.validation.value().examples;
  });
  CHECK(evaluated == 60);
}

TEST_CASE("a loop of one's own goes on from its checkpoints") {
  const TempDir folder;
  const data::Dataset dataset = tiny_data(22);
  const auto loop = [&](const char* name, std::int64_t steps) {
    TensorMap variables;
    on_ranks(2, [&](Strategy& strategy) {
      Trainer trainer(strategy, tiny_model(), optim::AdamW{});
      Checkpoints checkpoints(trainer, folder / name, 2);
      const data::Sampler sampler(*dataset, {.batch_size = 7, .ranks = strategy.ranks()});
      std::int64_t step = checkpoints.resumed().step;
      data::Position position =
          step > 0 ? sampler.position_from(checkpoints.resumed().numbers) : sampler.start();
      data::Loader loader(dataset, sampler, {.rank = strategy.rank(), .position = position});
      while (step < steps) {
        trainer.step(*loader.next());
        sampler.advance(position);
        checkpoints.save({++step, position.numbers()});
      }
      checkpoints.wait();
      if (strategy.rank() == 0) variables = trainer.variables();
    });
    return variables;
  };
  const TensorMap halfway = loop("run", 3);
  CHECK(loop("run", 0) == halfway);
  CHECK(loop("run", 6) == loop("unbroken", 6));
  CHECK(std::distance(fs::directory_iterator(folder / "run"), {}) == 2);
}

}  // namespace
}  // namespace lockstep::test
