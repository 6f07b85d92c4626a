// Runs that stop and go on. The measure is always the unbroken run.
#include <cmath>
#include <fstream>
#include <mutex>
#include <thread>

#include "runs/job.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

/// How far two runs ended apart, as a share of how far they went.
double deviation(const Job& job, const Job& unbroken) {
  TensorMap start;
  on_ranks(1, [&](Strategy& strategy) {
    start = Trainer(strategy, job.model, job.optimizer).variables();
  });
  TensorMap end = unbroken.variables;
  // Counters and running statistics would dwarf the weights' way.
  std::erase_if(end, [](const auto& entry) {
    return entry.first.find(".running_") != std::string::npos || entry.first.ends_with("tracked");
  });
  return distance(job.variables, unbroken.variables) / distance(end, start);
}

void overwrite(const fs::path& path, const std::string& from, const std::string& to) {
  std::string text = read_file(path);
  std::ofstream(path) << text.replace(text.find(from), from.size(), to);
}

void flip_last_bit(const fs::path& path) {
  std::string bytes = read_file(path);
  bytes.back() ^= 1;
  std::ofstream(path) << bytes;
}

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
    // The same options: that step is not reached from below again.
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
  CHECK(deviation(job, unbroken) < 2e-3);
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
  CHECK(deviation(job, unbroken) < 2e-3);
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
  check_refused(job, "a run of --steps 12, which --steps 11 would shorten");
}

TEST_CASE("what would change the training is refused by name, and the run is left as it is") {
  const TempDir folder;
  Job job{folder / "run", 1};
  job.options.settings = {{"--mood", "caf\xE9"}, {"--plan", "a\nb\nc\n"}};
  job.run(5);
  const auto refused = [&](const std::function<void(Job&)>& change, const std::string& cause) {
    Job changed = job;
    change(changed);
    check_refused(changed, cause);
  };
  refused([](Job& j) { j.trainer.seed = 3; }, "the seed is 0, and now it is 3");
  refused([](Job& j) { j.trainer.clip_norm = 1; }, "clip_norm is 0");
  refused([](Job& j) { j.trainer.micro_batch = 2; }, "makes local) is sync, and now it is local");
  refused([](Job& j) { j.trainer.freeze = {"fc"}; }, "freeze is []");
  refused([&](Job& j) { j.trainer.init = job.checkpoint(5) / "model.safetensors"; }, "--init");
  refused([](Job& j) { j.optimizer = optim::AdamW{.lr = 0.5}; }, "now it is adamw with lr 0.5");
  refused([](Job& j) { j.model = tiny_model(); }, "another model");
  refused([](Job& j) { j.options.batch_size = 8; }, "batch_size is 7, and now it is 8");
  refused([](Job& j) { j.options.shuffle = false; }, "shuffle is true");
  refused([](Job& j) { j.options.schedule.warmup_steps = 1; }, "warmup_steps is 2");
  refused([](Job& j) { j.options.schedule.decay = optim::Decay::step; }, "schedule is cosine");
  refused([](Job& j) { j.options.monitor.metric = "accuracy"; }, "is the lowest loss");
  refused([](Job& j) { j.options.settings[0].value = "tea"; }, "--mood is caf");
  refused([](Job& j) { j.options.settings[1].value = "a\nx\nc\n"; },
          "with b, and now it is one with x");
  refused([](Job& j) { j.data = std::make_shared<Probe>(23); }, "training data is 22 examples");
  refused([](Job& j) { j.data = std::make_shared<Probe>(22, nullptr, 2); }, "the training data");
  refused([](Job& j) { j.options.validation = nullptr; }, "the validation data");

  // Before the first checkpoint too.
  fs::rename(job.out / "checkpoints", folder / "checkpoints");
  refused([](Job& j) { j.trainer.seed = 3; }, "the seed");
  fs::rename(folder / "checkpoints", job.out / "checkpoints");

  job.options.settings.push_back({"--of-a-later-release", "1"});
  job.options.skip_bad = job.options.log_every = job.options.eval_every = 2;
  CHECK(job.run().steps == 12);
}

TEST_CASE("a damaged checkpoint is set aside, and the one before it used") {
  const TempDir folder;
  Job unbroken{folder / "unbroken", 1};
  unbroken.options.checkpoints.steps = 5;
  unbroken.run();
  const std::vector<std::function<void(const fs::path&)>> damages{
      [](const fs::path& at) { flip_last_bit(at / "model.safetensors"); },
      [](const fs::path& at) { fs::resize_file(at / "optimizer.safetensors", 100); },
      [](const fs::path& at) { fs::remove(at / "optimizer.safetensors"); },
      [](const fs::path& at) { overwrite(at / "manifest.json", "seen\": 3", "seen\": 4"); },
      [](const fs::path& at) { fs::resize_file(at / "manifest.json", 0); },
      [](const fs::path& at) { fs::remove(at / "manifest.json"); }};
  for (std::size_t index = 0; index < damages.size(); ++index) {
    CAPTURE(index);
    Job job = unbroken.in(folder / std::to_string(index));
    job.run(6);
    damages[index](job.checkpoint(6));
    // Only a job that goes back to step 5 reaches step 6 from below.
    CHECK(job.run(6).stopped());
    CHECK(fs::exists(job.out / "checkpoints/damaged-step-000000006"));
    job.run();
    check_same_run(job, unbroken);
  }
}

TEST_CASE("a run whose checkpoints are all damaged, or of a later format, is not touched") {
  const TempDir folder;
  Job job{folder / "run", 1};
  job.run(6);
  REQUIRE(job.checkpoints() == std::vector{4, 6});
  for (const int step : {4, 6}) {
    const fs::path manifest = job.checkpoint(step) / "manifest.json";
    overwrite(manifest, "\"format_version\": 1", "\"format_version\": 2");
    check_refused(job, "has format 2, and this release reads format 1");
    overwrite(manifest, "\"format_version\": 2", "\"format_version\": 1");
  }
  for (const int step : {4, 6}) flip_last_bit(job.checkpoint(step) / "model.safetensors");
  check_refused(job, "step-000000004 is damaged: model.safetensors does not match its checksum");
}

TEST_CASE("whatever a killed job leaves behind, the next one ends with the same files") {
  const TempDir folder;
  Job unbroken{folder / "unbroken", 1};
  unbroken.options.files = {{"config.toml", "config"}};
  unbroken.options.checkpoints = {.steps = 4, .keep = 2};
  unbroken.run();
  // Removed one after another, which leads back through the run.
  Names gone;
  for (const char* next : {"summary.json", "model.safetensors", "checkpoints/step-000000012",
                           "checkpoints", "metrics.jsonl", "config.toml", "run.json"}) {
    CAPTURE(next);
    gone.insert(next);
    Job job = unbroken.in(folder / std::to_string(gone.size()));
    fs::copy(unbroken.out, job.out, fs::copy_options::recursive);
    if (!gone.contains("metrics.jsonl"))
      std::ofstream(job.out / "metrics.jsonl", std::ios::app) << R"({"step":1)";
    for (const std::string& name : gone) fs::remove_all(job.out / name);
    fs::create_directories(job.out / "checkpoints/.partial-step-000000012/half");
    std::ofstream(job.out / ".partial-0123") << "half a file";
    job.run();
    check_same_run(job, unbroken);
    // Each job that trains adds an event file.
    CHECK(contents(job.out).size() == contents(unbroken.out).size() + 1);
  }
}

TEST_CASE("a bad example ends the job once the last finished step is saved") {
  const TempDir folder;
  Job unbroken{folder / "unbroken"};
  unbroken.options.shuffle = false;
  unbroken.options.skip_bad = 4;
  // Step 2 has one. Step 3 has one on each rank, so neither rank sees the limit passed.
  unbroken.data = with_bad(22, {8, 14, 20});
  unbroken.options.validation = with_bad(9, {3});
  REQUIRE(unbroken.run().examples_seen == 57);

  Job job = unbroken.in(folder / "run");
  job.runs_ahead = GENERATE(false, true);
  job.options.skip_bad = 0;
  CHECK_THROWS_WITH(job.run(), mentions("example 8 is bad"));
  CHECK(job.checkpoints() == std::vector{1});
  job.options.skip_bad = 2;
  CHECK_THROWS_AS(job.run(), InputError);
  // Step 4 is under way by then, if the device runs ahead.
  CHECK(job.checkpoints() == std::vector{1, job.runs_ahead ? 4 : 3});
  check_refused(job, "already left out 3 bad examples");
  job.options.skip_bad = 3;
  CHECK_THROWS_WITH(job.run(), mentions("example 3 is bad"));
  CHECK(job.checkpoints().back() == 4);
  job.options.skip_bad = 4;
  job.run();
  check_same_run(job, unbroken);

  Job at_once = job.in(folder / "at once");
  at_once.options.skip_bad = 0;
  at_once.data = with_bad(22, {0});
  CHECK_THROWS_AS(at_once.run(), InputError);
  CHECK_FALSE(fs::exists(at_once.out));
}

TEST_CASE("steps in a row that are not finite count across a resume, and name their rank") {
  const TempDir folder;
  Job job{folder / "run"};
  job.model = tiny_model();
  job.options = {.steps = 20, .batch_size = 2, .shuffle = false};
  job.data = std::make_shared<Probe>(40, [](const data::ExampleKey& key, float& value) {
    if (key.id >= 4 && key.id % 2 == 1) value = INFINITY;
  });
  job.run(7);
  CHECK_THROWS_WITH(job.run(), mentions("10 steps in a row, up to step 12, last on rank 1 ("));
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

TEST_CASE("a save that fails ends the job without blaming the options, and spares the last") {
  const TempDir folder;
  Job unbroken{folder / "unbroken"};
  unbroken.options.checkpoints.steps = 3;
  unbroken.run();
  Job job = unbroken.in(folder / "run");
  job.run(3);
  const data::Dataset plain = job.data;
  job.data = std::make_shared<Probe>(22, [&](const data::ExampleKey&, float&) {
    std::ofstream(job.out / "checkpoints/.partial-step-000000004") << "in the way";
  });
  std::string message;
  try {
    job.run(4);
  } catch (const InputError&) {
  } catch (const Error& error) {
    message = error.what();
  }
  CHECK_THAT(message, mentions("saving step 4 failed") && mentions("that of step 3"));
  CHECK(job.checkpoints() == std::vector{3});
  job.data = plain;
  job.run();
  check_same_run(job, unbroken);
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

// Never make this fixture anew: it stands for the runs that users have. It is `Job` at step 6.
TEST_CASE("a run that was saved in format 1 resumes") {
  const TempDir folder;
  Job unbroken{folder / "unbroken"};
  const FitResult expected = unbroken.run();
  Job job = unbroken.in(folder / "run");
  fs::copy(FIXTURES "/format-1", job.out, fs::copy_options::recursive);
  // A job that started again would stop there.
  const FitResult result = job.run(6);
  CHECK((result.steps == 12 && result.examples_seen == 66));
  CHECK(result.train_loss == Approx(expected.train_loss).epsilon(1e-3));
  CHECK(deviation(job, unbroken) < 2e-3);
}

}  // namespace
}  // namespace lockstep::test
