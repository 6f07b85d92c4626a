#include <algorithm>
#include <future>

#include <nlohmann/json.hpp>

#include <lockstep/io/safetensors.hpp>
#include <lockstep/train/saved_weights.hpp>

#include "checkpoint/store.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep {
namespace {

using test::mentions;

/// A run's folder, whose one weight is the number of the step.
class SavedRun : public test::TempDir {
 public:
  void save(std::int64_t step, std::int64_t best) {
    store.save(step, weights_of(step), {{"state", state_of(step, best)}});
  }

  void finish(std::int64_t step, std::int64_t best) const {
    io::write_safetensors(path() / "model.safetensors", weights_of(best));
    write_record(path() / "run.json", {{"state", state_of(step, best)}, {"model_step", best}});
    write("summary.json", "{}");
  }

  float read(std::string_view checkpoint) const {
    return read_saved_weights(path(), checkpoint).variables.at("w").values<float>()[0];
  }

  CheckpointStore store{path() / "checkpoints"};

 private:
  static TensorMap weights_of(std::int64_t step) {
    Tensor weight(DType::f32, {4096});
    weight.values<float>()[0] = static_cast<float>(step);
    return {{"w", weight}};
  }

  static Json state_of(std::int64_t step, std::int64_t best) {
    return {{"step", step}, {"best", {{"step", best}}}};
  }
};

TEST_CASE("a run's weights are chosen by best, last or their step") {
  SavedRun run;
  CHECK_THROWS_WITH(run.read(""), mentions("has no checkpoint yet"));
  for (const std::int64_t step : {2, 4, 6}) run.save(step, std::min<std::int64_t>(step, 4));
  CHECK((run.read("") == 6 && run.read("last") == 6 && run.read("best") == 4));
  CHECK(run.read("2") == 2);
  CHECK_THROWS_WITH(run.read("3"), mentions("no checkpoint of step 3") && mentions("6, 4 and 2"));
  for (const char* word : {"first", "0", "-2", "2x", "99999999999999999999"}) {
    CHECK_THROWS_WITH(run.read(word), mentions("expected best, last or a step's number"));
  }

  run.finish(6, 4);
  CHECK((run.read("") == 4 && run.read("best") == 4 && run.read("last") == 6));
  std::filesystem::remove_all(run / "checkpoints");
  CHECK(run.read("best") == 4);
  CHECK_THROWS_WITH(run.read("last"), mentions("no checkpoint of step 6"));
}

TEST_CASE("weights that do not match their checksum are refused, and no others stand in") {
  SavedRun run;
  run.save(1, 1);
  run.save(2, 1);
  const std::string file = "checkpoints/step-000000002/model.safetensors";
  std::string bytes = test::read_file(run / file);
  bytes.back() ^= 1;
  run.write(file, bytes);
  CHECK_THROWS_WITH(run.read("last"), mentions("does not match its checksum"));
  CHECK(run.read("1") == 1);
}

TEST_CASE("a checkpoint that is pruned while it is read gives way to the next") {
  SavedRun run;
  run.save(1, 1);
  std::future<void> job = std::async(std::launch::async, [&] {
    for (std::int64_t step = 2; step <= 200; ++step) {
      run.save(step, step);
      run.store.prune(1, step);
    }
  });
  float newest = 1;
  do {
    const float step = run.read(static_cast<int>(newest) % 2 == 0 ? "last" : "best");
    if (step < newest) FAIL("step " << step << " came after step " << newest);
    newest = step;
  } while (job.wait_for(std::chrono::seconds(0)) != std::future_status::ready);
  job.get();
  CHECK(run.read("last") == 200);
}

}  // namespace
}  // namespace lockstep
