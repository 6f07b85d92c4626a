// What a survivor saves, what a job that has lost its folder can still do, and what failures cost.
#include <atomic>
#include <future>
#include <random>
#include <thread>

#include "checkpoint/run_folder.hpp"
#include "checkpoint/writer.hpp"
#include "collectives/engine.hpp"
#include "runs/job.hpp"

namespace lockstep::test {
namespace {

using namespace std::chrono_literals;

/// Does what the watchdog does when a rank is lost.
std::string rescue(Strategy& strategy) {
  return Communicator::Impl::of(strategy.communicator()).job().board().rescue();
}

/// Resumes from one checkpoint of a run, whose log has been lost with rank 0's host.
void check_resumes_from(int step, const Job& saved, const fs::path& folder) {
  CAPTURE(step);
  Job unbroken = saved.in(folder / "unbroken");
  unbroken.beside = {};
  unbroken.options.checkpoints.enabled = true;
  unbroken.run();
  Job job = unbroken.in(folder / std::to_string(step));
  fs::create_directories(job.checkpoint(step));
  fs::copy(saved.checkpoint(step), job.checkpoint(step));
  job.run();
  check_same_run(job, unbroken);
}

TEST_CASE("whenever a survivor saves, the run goes on to the same bytes") {
  const TempDir folder;
  Job job{folder / "run"};
  job.runs_ahead = GENERATE(false, true);
  job.trainer.ema = 0.9;
  job.options.checkpoints.enabled = false;
  job.options.log_every = 1;
  job.data = std::make_shared<Probe>(
      22, [](const data::ExampleKey&, float&) { std::this_thread::sleep_for(2ms); });
  // Both ranks keep saving, as the two halves of a job might.
  job.beside = [](Strategy& strategy, const std::stop_token& end) {
    std::mt19937 random(strategy.rank());
    while (!end.stop_requested()) {
      rescue(strategy);
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 20'000));
    }
  };
  job.run();
  REQUIRE_FALSE(job.checkpoints().empty());
  for (const int step : job.checkpoints()) check_resumes_from(step, job, folder.path());
}

TEST_CASE("a survivor saves the step before the one that it is stuck in, also on a GPU") {
  const TempDir folder;
  Job job{folder / "run"};
  job.runs_ahead = GENERATE(false, true);
  job.options.shuffle = false;
  job.options.checkpoints.enabled = false;
  // Rank 0 does not get its share of step 3 until rank 1 has saved step 2.
  std::atomic<bool> is_saved = false;
  job.data = std::make_shared<Probe>(22, [&](const data::ExampleKey& key, float&) {
    for (int look = 0; key.id == 14 && fs::exists(job.out / "run.json") && !is_saved && look < 3000;
         ++look) {
      std::this_thread::sleep_for(10ms);
    }
  });
  job.beside = [&](Strategy& strategy, const std::stop_token& end) {
    while (strategy.rank() == 1 && !is_saved && !end.stop_requested()) {
      is_saved = rescue(strategy).starts_with("Step 2 is saved in ");
      std::this_thread::sleep_for(10ms);
    }
  };
  job.run();
  REQUIRE(is_saved);
  check_resumes_from(2, job, folder.path());
}

TEST_CASE("a rank that lacks part of the state saves nothing") {
  const TempDir folder;
  Job job{folder / "run"};
  job.options.checkpoints.enabled = false;
  job.trainer =
      GENERATE(TrainerOptions{.update = UpdateMode::sharded}, TrainerOptions{.sync_every = 2},
               TrainerOptions{.staleness = 2}, (TrainerOptions{.sync_every = 3, .staleness = 2}));
  job.beside = [](Strategy& strategy, const std::stop_token& end) {
    for (; !end.stop_requested(); std::this_thread::sleep_for(1ms)) rescue(strategy);
  };
  job.run();
  CHECK(job.checkpoints().empty());
}

TEST_CASE("a later launch takes its predecessor's lock at once, and no other job's") {
  const TempDir folder;
  const auto launch = [](const char* name, std::chrono::milliseconds lease) {
    return LockOptions{.lease = lease, .host = "a", .launch = name};
  };
  const FolderLock first(folder.path(), launch("series 5", 1s));
  for (const char* other : {"", "other 6", "series 5", "series 4"}) {
    CHECK_THROWS_AS(FolderLock(folder.path(), launch(other, 24h)), FolderInUse);
  }
  LockOptions elsewhere = launch("series 10", 24h);
  elsewhere.host = GENERATE("a", "b");
  const FolderLock second(folder.path(), elsewhere);
  CHECK(second.was_taken_over());
  CHECK_THROWS_WITH(first.confirm(), mentions("has lost"));
}

TEST_CASE("a request to stop a launch that fails reaches its restart, and no other job") {
  const TempDir folder;
  const auto launch = [](const char* name) { return LockOptions{.lease = 24h, .launch = name}; };
  const bool asks_in_time = GENERATE(false, true);
  std::string left_behind;
  {
    const FolderLock first(folder.path(), launch("series 5"));
    left_behind = first.identity();
  }
  folder.write(".lock", left_behind);
  if (asks_in_time) {
    folder.write(".stop", left_behind);
  } else {
    CHECK_THAT(FolderLock::request_stop(folder.path(), {}).value(), mentions("restart"));
  }
  const auto [name, stops] = GENERATE(std::pair{"series 6", true}, std::pair{"other 6", false});
  CHECK(FolderLock(folder.path(), launch(name)).stop_requested() == stops);
}

TEST_CASE("a job that is frozen in the middle of a write changes nothing once it is replaced") {
  const TempDir folder;
  const Json identity{{"settings", Json::object()}};
  const TensorMap state{{"w", Tensor(DType::f32, {4})}};
  const auto take_over = [&] {
    // A lock that names nobody who lives, as after its lease.
    fs::remove(folder / ".lock");
    const LockOptions options{.lease = 24h};
    const std::string text = FolderLock(folder.path(), options).identity();
    folder.write(".lock", text);
    auto heir = std::make_unique<RunFolder>(folder.path(), false);
    heir->checkpoints().find_newest();
    heir->begin(identity, {}, {}, 1);
    return heir;
  };
  RunFolder old(folder.path(), false);
  old.begin(identity, {}, {}, 0);
  old.log("{\"step\":1}\n", "");
  old.checkpoints().save(1, state, identity);

  std::unique_ptr<RunFolder> heir;
  SECTION("a result") {
    CHECK_THROWS(old.publish("summary.json", [&](const fs::path& path) {
      std::ofstream(path) << "{}";
      heir = take_over();
    }));
  }
  SECTION("a checkpoint") {
    // It is frozen just after it has seen that the lock is its own.
    CheckpointStore store(folder / "checkpoints", [&] { heir = take_over(); });
    CHECK_THROWS(store.save(2, state, identity));
  }
  SECTION("the removal of a checkpoint") {
    CheckpointStore store(folder / "checkpoints", [&] { heir = take_over(); });
    CHECK_THROWS(store.prune(0, 0));
  }
  old.log("{\"step\":2}\n", "");
  CHECK_THROWS_WITH(old.checkpoints().begin_last_save(), mentions("has lost"));
  CHECK_THROWS_WITH(old.begin(identity, {}, {}, 0), mentions("has lost"));
  CHECK(heir->checkpoints().steps() == std::vector<std::int64_t>{1});
  CHECK(read_file(folder / "metrics.jsonl") == "{\"step\":1}\n");
  CHECK_FALSE(fs::exists(folder / "summary.json"));
}

TEST_CASE("the next job waits for a survivor's save, even if the state is still being copied") {
  const TempDir folder;
  const std::string lock = FolderLock(folder.path(), {}).identity();
  folder.write(".lock", lock);
  const CheckpointStore store(folder / "checkpoints",
                              [&] { FolderLock::confirm(folder.path(), lock); });
  std::unique_ptr<Staging> staging = store.begin_last_save();
  std::jthread hold = staging->hold_off_successor();
  auto next = std::async(std::launch::async,
                         [&] { return RunFolder(folder.path(), false).checkpoints().steps(); });
  std::this_thread::sleep_for(300ms);
  // A forked process takes over from its parent like this.
  hold = {};
  hold = staging->hold_off_successor();
  store.finish_last_save(*staging, 3, {{"w", Tensor(DType::f32, {4})}}, Json::object());
  hold = {};
  staging.reset();
  CHECK(next.get() == std::vector<std::int64_t>{3});
}

TEST_CASE("the summary counts failures and the time since their last saved step, and no stop") {
  const TempDir folder;
  Job job{folder / "run"};
  const auto fail_an_hour_ago = [&](int step) {
    job.run(step);
    fs::remove(job.out / "stopped.json");
    Json manifest = read_record(job.checkpoint(step) / "manifest.json");
    manifest["time"] = manifest.at("time").get<double>() - 3600;
    manifest.erase("checksum");
    write_record(job.checkpoint(step) / "manifest.json", manifest);
    fs::last_write_time(job.out / "run.json", fs::file_time_type::clock::now() - 5h);
  };
  fail_an_hour_ago(2);
  job.run(5);
  fail_an_hour_ago(7);
  job.run();
  const json summary = job.read("summary.json");
  CHECK(summary["failures"] == 2);
  CHECK(std::lround(summary["seconds_lost_to_failures"].get<double>() / 3600) == 2);
}

TEST_CASE("checkpoints come a hundred times as far apart as one holds the training up") {
  const TempDir folder;
  run_on_threads(1, [&](Communicator& communicator) {
    CheckpointStore store(folder / "checkpoints");
    const auto collect = [] {
      std::this_thread::sleep_for(100ms);
      return TensorMap{{"w", Tensor(DType::f32, {4})}};
    };
    CheckpointWriter writer(communicator, collect, &store, 1);
    // Until one has been timed, the size decides.
    CHECK(writer.affordable_interval(16) == 2s);
    CHECK(writer.affordable_interval(1'000'000'000) == 400s);
    writer.save({.step = 1, .notes = [] { return Json::object(); }});
    writer.wait();
    CHECK(writer.affordable_interval(16) >= 10s);
    CHECK(writer.affordable_interval(16, 1s) >= 110s);
  });
}

TEST_CASE("under a staleness, the wait for the sums under way counts as a checkpoint's cost") {
  const TempDir folder;
  Job job{folder / "run"};
  job.trainer.staleness = 6;
  job.options.epochs = 18;
  job.options.shuffle = false;
  job.options.validation = {};
  job.options.checkpoints = {};
  // Rank 1's gradients come late, as over a slow link. The run has time for two saves 2 s apart.
  job.data = std::make_shared<Probe>(28, [](const data::ExampleKey& key, float&) {
    if (key.id % 7 == 6) std::this_thread::sleep_for(100ms);
  });
  job.run();
  // One by the clock, and the last.
  CHECK(job.checkpoints().size() == 2);
}

}  // namespace
}  // namespace lockstep::test
