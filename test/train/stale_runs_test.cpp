// What asynchronous training promises besides its formula: it never waits, it resumes, and it
// fails as other training does.
#include <cmath>
#include <fstream>
#include <future>
#include <limits>
#include <sstream>

#include "collectives/engine.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"
#include "train/stale_job.hpp"

namespace lockstep::test {
namespace {

const TrainerOptions delayed_options{.staleness = 3};
const TrainerOptions round_options{.sync_every = 4, .staleness = 3};

std::string metrics_in(const std::filesystem::path& run) {
  return (std::ostringstream() << std::ifstream(run / "metrics.jsonl").rdbuf()).str();
}

TensorMap without(TensorMap state, std::string_view prefix) {
  std::erase_if(state, [&](const auto& entry) { return entry.first.starts_with(prefix); });
  return state;
}

}  // namespace

TEST_CASE("stale training resumes exactly from any step, whatever else the job does") {
  const int seed = GENERATE(range(0, 16));
  CAPTURE(seed);
  Dice dice(100 + seed);
  StaleJob job = draw_stale_job(dice, seed % 2 == 1);
  if (dice.one_in(2)) job.model = with_batch_norm();
  job.trainer.ema = dice.pick({0.0, 0.8});
  job.trainer.compression = dice.pick({Compression::none, Compression::bf16});
  if (dice.one_in(4)) job.optimizer = optim::Muon{.lr = 0.01};
  const StaleJob::Outcome plain = job.run();

  // Evaluations, checks and checkpoints wait for the sums and average the ranks, at any step.
  const TempDir folder;
  job.fit.validation = tiny_data(9);
  job.fit.eval_every = dice.between(2, 9);
  job.fit.log_every = 1;
  job.fit.out = folder / "unbroken";
  const StaleJob::Outcome unbroken = job.run();
  CHECK((unbroken.state == plain.state));

  job.fit.out = folder / "broken";
  job.fit.check_every = dice.between(1, 5);
  for (int stop = 0; stop < 2; ++stop) {
    job.fit.stop_at_step = dice.between(job.fit.stop_at_step + 1, job.fit.steps - 2 + stop);
    REQUIRE(job.run().result.steps == job.fit.stop_at_step);
  }
  const StaleJob::Outcome resumed = job.run();
  CHECK((resumed.state == plain.state));
  CHECK(resumed.result.examples_seen == plain.result.examples_seen);
  CHECK(metrics_in(folder / "broken") == metrics_in(folder / "unbroken"));
  // A finished run is only read.
  CHECK((job.run().state == plain.state));
}

TEST_CASE("delayed gradients resume on other ranks with the same training") {
  StaleJob job{.trainer = delayed_options};
  const StaleJob::Outcome unbroken = job.run();
  const TempDir folder;
  job.fit.out = folder / "run";
  for (const auto& [ranks, stop] : {std::pair{3, 2}, {1, 7}, {7, 12}}) {
    job.hosts.assign(ranks, "a");
    job.fit.stop_at_step = stop;
    job.run();
  }
  const StaleJob::Outcome resumed = job.run();
  CHECK(distance(resumed.model, unbroken.model) < 1e-4 * distance(unbroken.start, unbroken.model));
  CHECK(resumed.result.examples_seen == unbroken.result.examples_seen);
}

TEST_CASE("rounds resume on other ranks from the average") {
  const int ranks = GENERATE(1, 2, 4);
  const TempDir folder;
  StaleJob job{.hosts = {"a", "a", "b"}, .model = with_batch_norm(), .trainer = round_options};
  const std::int64_t examples = job.run().result.examples_seen;
  job.fit.out = folder / "run";
  job.fit.stop_at_step = 6;
  const TensorMap saved = job.run().state;

  // Every rank starts from the average, which is also the outer weights. Nothing is under way.
  job.hosts.assign(ranks, "a");
  TensorMap restored;
  job.on_each_rank([&](Trainer& trainer) {
    trainer.restore(saved);
    TensorMap state = trainer.state();
    if (trainer.strategy().rank() == 0) restored = std::move(state);
  });
  CHECK((without(restored, "optimizer/async/") == without(saved, "optimizer/async/")));
  CHECK_FALSE(restored.contains("optimizer/async/sum/0"));
  for (const std::string name : {"fc.weight", "optimizer/mean/fc.weight"}) {
    const std::string own = "optimizer/async/rank/" + std::to_string(ranks - 1) + '/' + name;
    CHECK((restored.at(own) == saved.at(name)));
    CHECK((saved.at("optimizer/async/rank/1/" + name) != saved.at(name)));
  }
  CHECK((restored.at("optimizer/async/weights/fc.weight") == saved.at("fc.weight")));

  // Those ranks then resume exactly, though fewer sums are under way than the staleness.
  std::filesystem::copy(job.fit.out, folder / "copy", std::filesystem::copy_options::recursive);
  const StaleJob::Outcome resumed = job.run();
  CHECK(resumed.result.examples_seen == examples);
  job.fit.out = folder / "copy";
  job.fit.stop_at_step = 7;
  job.run();
  CHECK((job.run().state == resumed.state));
}

TEST_CASE("a state that lacks a sum under way is refused, and a resume may not change the form") {
  const auto& [options, sum] =
      GENERATE(std::pair{delayed_options, "optimizer/async/gradient/1/head.bias"},
               std::pair{round_options, "optimizer/async/sum/1"});
  const TempDir folder;
  StaleJob job{.trainer = options};
  job.fit.out = folder / "run";
  job.fit.stop_at_step = 5;
  TensorMap state = job.run().state;
  REQUIRE(state.erase(sum) == 1);
  CHECK_THROWS_WITH(job.on_each_rank([&](Trainer& trainer) { trainer.restore(state); }),
                    mentions("lacks " + std::string(sum)));
  job.trainer.staleness = 2;
  CHECK_THROWS_WITH(job.run(), mentions("`TrainerOptions::staleness` is 3, and now it is 2"));
}

TEST_CASE("a rank takes as many steps as the staleness before another has begun") {
  StaleJob job{.trainer = GENERATE(delayed_options, round_options)};
  job.delayed = GENERATE(0, 2);
  std::promise<void> ahead;
  std::future_status waited{};
  job.on_each_rank([&](Trainer& trainer) {
    data::Loader loader = trainer.loader(job.data, {.steps = 3, .batch_size = 4});
    const bool leads = trainer.strategy().rank() == 0;
    if (!leads) waited = ahead.get_future().wait_for(std::chrono::seconds(60));
    while (const data::Batch* batch = loader.next()) trainer.start_step(*batch);
    if (leads) ahead.set_value();
    // The trainer's destructor waits for the other two.
    trainer.finish_step();
  });
  CHECK(waited == std::future_status::ready);
}

TEST_CASE("a step of `fit` has no collective but its transfer's two") {
  StaleJob job{.data = data::synthetic(tiny_data(8)->fields()),
               .trainer = GENERATE(delayed_options, round_options)};
  const auto collectives_in = [&](std::int64_t steps) {
    std::uint64_t count = 0;
    job.on_each_rank([&](Trainer& trainer) {
      trainer.fit(job.data, {.steps = steps, .batch_size = 2});
      Communicator& communicator = trainer.strategy().communicator();
      if (communicator.rank() == 0) count = Communicator::Impl::of(communicator).reserve(0);
    });
    return count;
  };
  CHECK(collectives_in(220) - collectives_in(20) == 2 * 200);
}

TEST_CASE("more sums may be under way than a host's window has slots") {
  StaleJob job{.hosts = {"a", "a", "b"}, .trainer = {.staleness = 50}};
  job.fit.steps = 110;
  CHECK(job.run().state.at("optimizer/steps").values<std::int64_t>()[0] == 110);
}

TEST_CASE("a stale step has the result and the requests of all ranks, and names a NaN's rank") {
  const StaleJob job{.trainer = GENERATE(delayed_options, round_options)};
  std::array<std::vector<StepResult>, 2> results;
  TensorMap state;
  job.on_each_rank([&](Trainer& trainer) {
    const int rank = trainer.strategy().rank();
    const std::array<std::int32_t, 1> labels{rank};
    const std::array<std::int64_t, 1> ids{rank};
    for (int step = 0; step < 8; ++step) {
      std::vector<float> image(72, 1);
      if (step == 1 && rank == 1) image[5] = std::numeric_limits<float>::infinity();
      results.at(rank).push_back(trainer.step(
          {{{DType::f32, {1, 2, 6, 6}, image.data()}, {DType::i32, {1}, labels.data()}}, ids},
          {.flags = static_cast<std::uint16_t>(step == 2 ? 1 << (15 * rank) : 0),
           .veto = step == 3 && rank == 0,
           .is_last = step == 7}));
    }
    TensorMap own = trainer.state();
    if (rank == 0) state = std::move(own);
  });
  for (const std::vector<StepResult>& steps : results) {
    for (int step = 0; const StepResult& result : steps) {
      CHECK(result.examples == 2);
      CHECK(result.skipped == (step == 1 || step == 3));
      CHECK(result.vetoed == (step == 3));
      CHECK(result.flags == (step == 2 ? 0x8001 : 0));
      CHECK(result.non_finite_ranks == (step == 1 ? std::vector{1} : std::vector<int>()));
      if (!result.skipped) CHECK(result.loss == results[0][step].loss);
      ++step;
    }
  }
  CHECK(std::isfinite(distance(state, state)));
  // All ranks skip a delayed gradient. In a round, each skips only its own step.
  CHECK(state.at("optimizer/steps").values<std::int64_t>()[0] ==
        (job.trainer.sync_every > 1 ? 7 : 6));
}

TEST_CASE("a first stale step reports what a synchronous one does") {
  const Model two_losses([](Graph& graph) {
    const Value logits = nn::linear("head", nn::flatten(graph.input("image", {2, 6, 6})), 4);
    graph.minimize("classes", nn::cross_entropy(logits, graph.labels("label")));
    graph.minimize("size", nn::tally(nn::multiply(logits, logits)), 0.5);
  });
  const Model model = GENERATE(true, false) ? two_losses : tiny_model();
  const auto first_step = [&](const TrainerOptions& options) {
    const StaleJob job{.hosts = {"a", "b", "b"}, .model = model, .trainer = options};
    StepResult first;
    job.on_each_rank([&](Trainer& trainer) {
      const StepResult result = train_steps(trainer, job.data, 7, 1);
      if (trainer.strategy().rank() == 0) first = result;
    });
    return first;
  };
  const StepResult expected = first_step({});
  for (const TrainerOptions& options : {delayed_options, round_options}) {
    const StepResult result = first_step(options);
    CHECK(std::abs(result.loss - expected.loss) < 1e-6);
    CHECK(result.targets == expected.targets);
    for (const std::string& name : expected.losses.names()) {
      CHECK(std::abs(result.losses.at(name) - expected.losses.at(name)) < 1e-6);
    }
  }
  CHECK(std::abs(first_step(delayed_options).gradient_norm / expected.gradient_norm - 1) < 1e-6);
}

TEST_CASE("a bad example stops stale training before its step, and the run goes on from there") {
  const TempDir folder;
  StaleJob job{.trainer = GENERATE(delayed_options, round_options)};
  job.data = data::map(tiny_data(48), [](const data::ExampleKey& key, data::Example) {
    if (key.id == 22) throw data::BadExample("record 22 is bad");
  });
  job.fit = {.epochs = 1, .batch_size = 4, .shuffle = false, .out = folder / "run"};
  CHECK_THROWS_WITH(job.run(), mentions("record 22"));
  CHECK(std::filesystem::exists(folder / "run/checkpoints/step-000000005"));
  job.fit.skip_bad = 1;
  const StaleJob::Outcome outcome = job.run();
  CHECK(outcome.result.examples_seen == 47);
  if (job.trainer.sync_every > 1) return;
  CHECK(outcome.state.at("optimizer/steps").values<std::int64_t>()[0] == 12);
}

TEST_CASE("stale training that diverges ends with one message") {
  StaleJob job{.optimizer = optim::Sgd{.lr = 1e30},
               .trainer = GENERATE(delayed_options, round_options)};
  job.fit.steps = 60;
  CHECK_THROWS_WITH(job.run(), mentions("not finite"));
}

TEST_CASE("with patience, stale training goes on from the best weights") {
  StaleJob job{.trainer = GENERATE(delayed_options, round_options)};
  job.fit.validation = tiny_data(9);
  job.fit.eval_every = 4;
  // The loss falls, so the first evaluation stays the highest.
  job.fit.monitor = {.higher_is_better = true, .patience = 1};
  job.fit.steps = 40;
  const StaleJob::Outcome outcome = job.run();
  REQUIRE(outcome.result.ending == Ending::patience);
  job.fit.stop_at_step = outcome.result.best.value().step;
  CHECK((outcome.model == job.run().model));
  CHECK_FALSE(outcome.state.contains("optimizer/async/gradient/0"));
  if (job.trainer.sync_every == 1) return;
  CHECK((outcome.state.at("optimizer/async/rank/1/head.bias") == outcome.model.at("head.bias")));
}

TEST_CASE("options that do not suit stale training are refused") {
  const auto refuses = [](const TrainerOptions& options, const char* words, int delayed = 0) {
    StaleJob job{.delayed = delayed, .trainer = options};
    job.fit.balance = std::string_view(words) == "FitOptions::balance";
    CHECK_THROWS_WITH(job.run(), mentions(words));
  };
  refuses({.staleness = -1}, "from 0 to 1000");
  refuses({.sync_every = 4, .staleness = 5}, "longer than a round");
  refuses({.outer_lr = 1}, "outer_lr` needs rounds");
  refuses({.staleness = 1, .outer_momentum = 0}, "outer_momentum` needs rounds");
  refuses({.sync_every = 2, .outer_lr = 0}, "above 0");
  refuses({.sync_every = 2, .outer_lr = std::nan("")}, "above 0");
  refuses({.sync_every = 2, .outer_momentum = 1}, "below 1");
  refuses({.micro_batch = 2, .exact = true, .staleness = 1}, "TrainerOptions::exact");
  refuses({.staleness = 1}, "round alike", 1);
  for (TrainerOptions options : {delayed_options, round_options}) {
    refuses(options, "FitOptions::balance");
    options.update = UpdateMode::sharded;
    refuses(options, "UpdateMode::sharded");
    options.batch_norm = BatchNorm::sync;
    refuses(options, "BatchNorm::sync");
  }
}

}  // namespace lockstep::test
