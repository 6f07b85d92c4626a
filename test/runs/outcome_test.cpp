// What a run ends with: no "finished" unless it has learnt, the best weights after patience, and a
// checkpoint whatever became of its data.
#include <atomic>
#include <limits>

#include <lockstep/io/atomic_file.hpp>
#include <lockstep/train/saved_weights.hpp>

#include "runs/job.hpp"

namespace lockstep::test {
namespace {

/// Batch norm of a vector, whose running variance is the first thing that a huge input overflows.
Model normed_mlp() {
  return Model([](Graph& graph) {
    Value x = nn::batch_norm("norm", nn::flatten(graph.input("image", {2, 6, 6})));
    graph.minimize(nn::cross_entropy(nn::linear("head", x, 4), graph.labels("label")));
  });
}

/// The first example has this value in the epochs up to `last_epoch`.
data::Dataset with_value(std::int64_t examples, float value, std::int64_t last_epoch) {
  return std::make_shared<Probe>(examples, [=](const data::ExampleKey& key, float& first) {
    if (key.id == 0 && key.epoch <= last_epoch) first = value;
  });
}

Job small_job(const fs::path& out, std::int64_t steps) {
  return {.out = out,
          .model = normed_mlp(),
          .optimizer = optim::Sgd{},
          .data = tiny_data(16),
          .options = {.steps = steps, .batch_size = 8}};
}

void check_failed(Job& job, const std::string& cause) {
  CAPTURE(cause);
  CHECK_THROWS_MATCHES(job.run(), Error, Catch::Matchers::Predicate<Error>([&](const Error& error) {
                         UNSCOPED_INFO(error.what());
                         return dynamic_cast<const InputError*>(&error) == nullptr &&
                                mentions(cause).match(error.what());
                       }));
  CHECK_FALSE(fs::exists(job.out / "summary.json"));
  CHECK_FALSE(fs::exists(job.out / "model.safetensors"));
}

std::string log_of(const Job& job) {
  const TempDir folder;
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> log(
      std::fopen((folder.path() / "log").c_str(), "w"), std::fclose);
  run_on_threads(1, [&](Communicator& communicator) {
    Strategy strategy(communicator, {.device = DeviceKind::cpu, .threads = 1, .log = log.get()});
    Trainer(strategy, job.model, job.optimizer, job.trainer).fit(job.data, job.options);
  });
  REQUIRE(std::fflush(log.get()) == 0);
  return read_file(folder.path() / "log");
}

/// Random labels, so that the validation loss is at its best early.
Job overfitting_job(const fs::path& out) {
  Job job = small_job(out, 60);
  job.optimizer = optim::Sgd{.lr = 0.3};
  job.options.validation = data::shuffle(tiny_data(200));
  job.options.monitor.patience = 3;
  return job;
}

}  // namespace

TEST_CASE("a step that would overflow a running statistic is skipped, and counted") {
  const TempDir folder;
  Job job = small_job(folder.path(), 100);
  job.data = with_value(16, 9.97e36F, 0);
  job.trainer.update = GENERATE(UpdateMode::replicated, UpdateMode::sharded);
  job.run(50);
  CHECK(job.run().skipped_steps == 1);
  CHECK(job.read("summary.json")["skipped_steps"] == 1);
  CHECK(std::ranges::max(job.variables.at("norm.running_var").values<float>()) < 10);
}

TEST_CASE("a run that skips more than 1% of its steps fails, also when it is launched again") {
  const TempDir folder;
  Job job = small_job(folder.path(), 100);
  job.runs_ahead = GENERATE(false, true);
  job.data = with_value(16, 9.97e36F, 1);
  check_failed(job, "2 of 100 steps were skipped");
  check_failed(job, "2 of 100 steps were skipped");

  Job hopeless = job.in(folder.path() / "hopeless");
  hopeless.data = with_value(16, std::numeric_limits<float>::infinity(), 100);
  check_failed(hopeless, "training has failed: 10 of ");
  REQUIRE_FALSE(hopeless.checkpoints().empty());
  CHECK(hopeless.checkpoints().back() < 25);
}

TEST_CASE("a run whose every step is skipped does not blame the learning rate") {
  const TempDir folder;
  Job job = small_job(folder.path(), 9);
  job.options.batch_size = 16;
  job.data = with_value(16, std::numeric_limits<float>::infinity(), 100);
  check_failed(job, "No step has changed the weights");

  Job exact = job.in(folder.path() / "exact");
  exact.trainer = {.micro_batch = 8, .exact = true};
  exact.model = Model([](Graph& graph) {
    const Value y = nn::linear("head", graph.input("x", {2}), 1);
    graph.minimize(nn::mse(y, graph.input("y", {1})));
  });
  exact.data =
      data::from_tensors(Tensor({16, 2}, std::vector(32, 1.0F)),
                         Tensor({16}, std::vector(16, 2e5F)), {.targets = data::Targets::values});
  check_failed(exact, "`TrainerOptions::exact` takes a micro-batch's gradient only up to 131,072");
}

TEST_CASE("a run whose examples were all left out fails") {
  const TempDir folder;
  Job job = small_job(folder.path(), 4);
  job.data = with_bad(4, {0, 1, 2, 3});
  job.options.skip_bad = 4;
  check_failed(job, "no step had an example to learn from");
}

TEST_CASE("a last update that overflows fails the run") {
  const TempDir folder;
  Job job = small_job(folder.path(), 1);
  job.optimizer = optim::Sgd{.lr = 3e38, .weight_decay = 1e3};
  check_failed(job, "head.weight is not finite");
  CHECK_THROWS_WITH(read_saved_weights(job.out), mentions("has failed: head.weight is not finite"));
  CHECK(read_saved_weights(job.out, "last").variables.contains("head.weight"));
}

TEST_CASE("a model whose validation loss is not finite fails the run") {
  const TempDir folder;
  Job job = small_job(folder.path(), 2);
  job.options.validation = with_value(4, std::numeric_limits<float>::infinity(), 100);
  job.options.monitor.patience = GENERATE(0, 2);
  check_failed(job, job.options.monitor.patience > 0 ? "val_loss was never finite"
                                                     : "the validation loss is not finite");
}

TEST_CASE("batch norm is refused where each step would give it one value") {
  const TempDir folder;
  const auto refusal = [&](int ranks, std::int64_t batch_size, const TrainerOptions& trainer) {
    Job job = small_job(folder.path(), 2);
    job.ranks = ranks;
    job.options.batch_size = batch_size;
    job.trainer = trainer;
    check_refused(job, "the batch norm norm would get one example alone");
  };
  refusal(1, 1, {});
  refusal(2, 1, {});
  refusal(1, 8, {.micro_batch = 1});
  refusal(1, 9, {.micro_batch = 4});
  refusal(3, 5, {.batch_norm = BatchNorm::local});
  refusal(2, 2, {.sync_every = 2});
  refusal(3, 9, {.micro_batch = 4, .exact = true});

  Job resumed = small_job({}, 2);
  resumed.ranks = 1;
  resumed.options.batch_size = 9;
  resumed.trainer = {.micro_batch = 4, .resumes = true};
  CHECK(resumed.run().steps == 2);

  // The ranks' single examples are normalized together, and an image has many values.
  CHECK(Job{.model = normed_mlp(), .options = {.steps = 2, .batch_size = 2}}.run().steps == 2);
  CHECK(Job{.options = {.steps = 2, .batch_size = 1}}.run().steps == 2);
}

TEST_CASE("a stray batch of one leaves the running statistics alone") {
  std::vector<TensorMap> ends;
  for (const std::int64_t steps : {2, 3}) {
    Job job = small_job({}, steps);
    job.data = tiny_data(17);
    job.run();
    ends.push_back(job.variables);
  }
  for (const char* name : {"norm.running_mean", "norm.running_var"}) {
    CHECK(distance({{name, ends[0].at(name)}}, ends[1]) < 1e-6);
  }
}

TEST_CASE("balancing is refused with local SGD") {
  const TempDir folder;
  Job job{.out = folder.path(), .trainer = {.sync_every = 2}};
  job.options.balance = true;
  check_refused(job, "`FitOptions::balance` cannot be used with `TrainerOptions::sync_every`");
}

TEST_CASE("a schedule that outlasts the run is said") {
  Job job = small_job({}, 4);
  CHECK_THAT(log_of(job), !mentions("note:"));
  job.options.schedule = {
      .decay = optim::Decay::step, .warmup_steps = 40, .milestones = {2, 30, 60}};
  const std::string log = log_of(job);
  CHECK_THAT(log, mentions("the learning rate reaches only 0.001 of 0.01"));
  CHECK_THAT(log, mentions("the run ends after 4 steps, before 2 milestones"));
}

TEST_CASE("many bad examples are counted, and only the first are listed") {
  std::set<std::int64_t> bad;
  for (std::int64_t id = 0; id < 300; ++id) bad.insert(id);
  Job job = small_job({}, 50);
  job.data = with_bad(400, bad);
  job.options.skip_bad = 300;
  const std::string log = log_of(job);
  CHECK_THAT(log, mentions("skipping bad example 20 ") && !mentions("skipping bad example 21 "));
  CHECK_THAT(log, mentions("left out 300 bad examples"));
}

TEST_CASE("after patience the model is the best one") {
  const TempDir folder;
  Job job = overfitting_job(GENERATE(true, false) ? folder.path() / "run" : fs::path());
  job.options.checkpoints.enabled = GENERATE(true, false);
  // With this much patience, the run comes to its last step.
  job.options.monitor.patience = GENERATE(3, 100);
  const FitResult result = job.run();
  const Best best = result.best.value();
  REQUIRE(best.step < result.steps);
  CHECK(result.validation.value().metrics.at("loss") == best.value);

  Job shorter = overfitting_job({});
  shorter.options.steps = best.step;
  shorter.options.monitor.patience = 0;
  shorter.run();
  CHECK((job.variables == shorter.variables));
  if (job.out.empty()) return;
  CHECK((io::read_safetensors(job.out / "model.safetensors") == shorter.variables));
  CHECK(job.read("summary.json")["val_loss"] == best.value);
  job.run();
  CHECK((job.variables == shorter.variables));
}

TEST_CASE("a run saves, resumes and ends with its moving average", "[optim]") {
  const TempDir folder;
  Job unbroken{.out = folder / "unbroken", .optimizer = optim::Muon{}, .trainer = {.ema = 0.3}};
  unbroken.run();
  CHECK((read_saved_weights(unbroken.out, "").variables == unbroken.variables));

  Job job = unbroken.in(folder / "run");
  job.run(5);
  CHECK((read_saved_weights(job.out, "last").variables == job.variables));
  job.run();
  check_same_run(job, unbroken);
}

TEST_CASE(
    "a later phase goes on from a finished run's average, if that is the best or all there is",
    "[optim]") {
  const TempDir folder;
  Job job = overfitting_job(folder / "run");
  job.trainer.ema = 0.5;
  job.options.out = job.out;
  job.options.monitor.patience = GENERATE(0, 3);
  job.options.checkpoints.enabled = job.options.monitor.patience > 0;
  const auto state_after_fit = [&] {
    TensorMap state;
    on_ranks(1, [&](Strategy& strategy) {
      Trainer trainer(strategy, job.model, job.optimizer, job.trainer);
      trainer.fit(job.data, job.options);
      state = trainer.state();
    });
    return state;
  };
  const TensorMap first = state_after_fit();
  const TensorMap again = state_after_fit();
  if (job.options.monitor.patience > 0) CHECK((again == first));
  for (const auto& [name, average] : io::read_safetensors(job.out / "model.safetensors")) {
    CHECK((again.at(name) == average));
    if (name.ends_with("tracked")) continue;
    CHECK((again.at("optimizer/ema/latest/" + name) == average));
  }
}

TEST_CASE("the best model outlives a stop, and more patience goes on from the last step") {
  const TempDir folder;
  Job unbroken = overfitting_job(folder.path() / "unbroken");
  unbroken.options.monitor.patience = 6;
  const FitResult result = unbroken.run();

  Job job = overfitting_job(folder.path() / "run");
  job.run(result.best.value().step + 1);
  job.run();
  job.options.monitor.patience = 6;
  job.run();
  check_same_run(job, unbroken);
}

TEST_CASE("a damaged best checkpoint does not become the model") {
  const TempDir folder;
  Job job = overfitting_job(folder.path());
  const std::int64_t best = job.in({}).run().best.value().step;
  job.run(best + 1);
  const fs::path checkpoint = job.checkpoint(static_cast<int>(best));
  std::string bytes = read_file(checkpoint / "model.safetensors");
  bytes.back() ^= 1;
  io::write_atomically(checkpoint / "model.safetensors", bytes);
  CHECK_THROWS_WITH(job.run(), mentions("does not match its checksum"));
  CHECK_FALSE(fs::exists(job.out / "model.safetensors"));

  fs::remove_all(checkpoint);
  const FitResult result = job.run();
  CHECK(result.validation.value().metrics.at("loss") > result.best.value().value);
  CHECK_FALSE(job.read("run.json").contains("model_step"));
}

TEST_CASE("data that can no longer be read ends the job with a checkpoint") {
  const TempDir folder;
  Job unbroken{.out = folder.path() / "unbroken", .runs_ahead = GENERATE(false, true)};
  unbroken.run();

  const bool in_validation = GENERATE(false, true);
  std::atomic<int> reads = 0;
  Job job = unbroken.in(folder.path() / "run");
  (in_validation ? job.options.validation : job.data) =
      std::make_shared<Probe>(in_validation ? 9 : 22, [&](const data::ExampleKey& key, float&) {
        const bool is_late = in_validation ? ++reads > 12 : key.epoch == 2;
        if (is_late && key.id % 4 == 3) throw Error("rows.csv has changed");
      });
  check_failed(job, "rows.csv has changed");
  REQUIRE_FALSE(job.checkpoints().empty());
  CHECK(job.checkpoints().back() > 4);

  job.data = unbroken.data;
  job.options.validation = unbroken.options.validation;
  job.run();
  check_same_run(job, unbroken);
}

}  // namespace lockstep::test
