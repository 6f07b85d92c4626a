// Runs that meet damaged files, bad examples or a failing disk, and lose nothing by it.
#include <cmath>

#include "runs/job.hpp"

namespace lockstep::test {
namespace {

void flip_last_bit(const fs::path& path) {
  std::string bytes = read_file(path);
  bytes.back() ^= 1;
  std::ofstream(path) << bytes;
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
    overwrite(manifest, "\"format_version\": 2", "\"format_version\": 3");
    check_refused(job, "has format 3, and this release reads up to format 2");
    overwrite(manifest, "\"format_version\": 3", "\"format_version\": 2");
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

TEST_CASE("a save that fails ends the job without blaming the options, and spares the last") {
  const TempDir folder;
  Job unbroken{folder / "unbroken"};
  unbroken.options.checkpoints.steps = 3;
  unbroken.run();
  Job job = unbroken.in(folder / "run");
  job.run(3);
  const data::Dataset plain = job.data;
  job.data = std::make_shared<Probe>(22, [&](const data::ExampleKey&, float&) {
    if (!fs::exists(job.out / "stopped.json")) std::ofstream(job.checkpoint(4)) << "in the way";
  });
  std::string message;
  try {
    job.run(4);
  } catch (const InputError&) {
  } catch (const Error& error) {
    message = error.what();
  }
  CHECK_THAT(message, mentions("saving step 4 failed") && mentions("that of step 3"));
  fs::remove(job.checkpoint(4));
  CHECK(job.checkpoints() == std::vector{3});
  job.data = plain;
  job.run();
  check_same_run(job, unbroken);
}

}  // namespace
}  // namespace lockstep::test
