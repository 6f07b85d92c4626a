#include <algorithm>
#include <cstdio>
#include <sstream>
#include <string>
#include <vector>

#include <lockstep/app/runs.hpp>
#include <lockstep/lockstep.hpp>

#include "support/catch.hpp"
#include "support/process.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

std::string succeed(const Command& command) {
  const ProcessResult result = run_process(command);
  CAPTURE(command, result.out, result.err);
  REQUIRE(result.exit_code == 0);
  return result.out;
}

void play(int ranks, const Command& scene) {
  Command command{SIMULATION};
  command.insert(command.end(), scene.begin(), scene.end());
  // Nothing else, since a strategy without a log is quiet.
  CHECK(succeed(mpirun(ranks, command)) == "ok\n");
}

TEST_CASE("at every thread level, Lockstep keeps to it and leaves the process as it is") {
  const TempDir folder;
  for (const char* level : {"single", "funneled", "serialized", "multiple"}) {
    play(2, {"guest", level, folder / level});
  }
}

TEST_CASE("two groups train side by side, and another rank takes no part") {
  play(5, {"groups", "multiple"});
}

TEST_CASE("strategies come and go without a leak") {
  play(2, {"churn", "single"});
  play(3, {"churn", "multiple"});
}

TEST_CASE("a strategy may outlive MPI") {
  play(3, {"outlive", "funneled"});
  play(3, {"outlive", "multiple"});
}

TEST_CASE("a rank may be late from the program's own work") {
  play(2, {"late", "funneled"});
}

TEST_CASE("an exception on one rank ends the job, whatever the program does with it") {
  const auto last_words = [](const char* scene, const char* level) {
    const ProcessResult result = run_process(mpirun(2, {SIMULATION, scene, level}));
    CHECK(result.exit_code == 1);
    return result.err;
  };
  CHECK_THAT(last_words("aborts", "multiple"), mentions("rank 1") && mentions("mesh has folded"));
  CHECK_THAT(last_words("unwinds", "single"),
             mentions("caught: the mesh") && mentions("has let go of the communicator"));
  CHECK_THAT(last_words("ignores", "single"), mentions("waited 1 s"));
}

TEST_CASE("the example's surrogate learns the reaction") {
  std::istringstream lines(succeed(mpirun(2, {SURROGATE})));
  int ranks = 0;
  for (std::string line; std::getline(lines, line); ++ranks) {
    CHECK(std::stod(line.substr(line.rfind(' '))) < 0.05);
  }
  CHECK(ranks == 2);
}

TEST_CASE("the Eigen example finds the same weights on 1 and 3 ranks") {
  const std::string alone = succeed({EIGEN_REGRESSION});
  CHECK(succeed(mpirun(3, {EIGEN_REGRESSION})) == alone);
  std::istringstream weights(alone);
  for (const double truth : {2.0, -3.0, 0.5}) {
    double weight = 0;
    weights >> weight;
    CHECK(weight == Approx(truth).margin(0.02));
  }
}

/// A run of train_app. This process never starts MPI.
class Run {
 public:
  void train(const Command& options) const {
    Command command{TRAIN_APP, "--steps", "3", "--device", "cpu", "--out", folder / "run"};
    command.insert(command.end(), options.begin(), options.end());
    succeed(command);
  }

  LocalPredictor load() const { return app::load_run(folder / "run"); }

  /// What `train_app predict` writes, in one batch.
  std::vector<float> predict(const fs::path& data) const {
    succeed({TRAIN_APP, "predict", folder / "run", "--data", data, "--to", folder / "out.npy",
             "--batch-size", "256", "--device", "cpu", "--threads", "1"});
    const Tensor rows = io::read_npy(folder / "out.npy");
    return {rows.values<float>().begin(), rows.values<float>().end()};
  }

  TempDir folder;
};

TEST_CASE_METHOD(Run, "a loaded run reads a table's cells as train_app does") {
  std::string table = "id,mass,metal,heat\n";
  for (int row = 0; row < 30; ++row) {
    table += std::to_string(row) + ',' + std::to_string(100 + 7 * row) +
             (row % 3 == 0 ? ",tin," : ",iron,") + std::to_string(5000 + row * row) + '\n';
  }
  train({"--data", folder.write("in.csv", table), "--label-key", "heat", "--drop-columns", "id",
         "--loss", "mse"});
  const auto expected = predict(folder.write("new.csv", "metal,mass\ntin,150.5\niron,\ngold,90\n"));

  LocalPredictor predictor = load();
  CHECK(predictor.columns() == std::vector<std::string>{"mass", "metal"});
  const std::vector<std::string_view> cells{"150.5", "tin", "", " iron", "90", "gold"};
  std::vector<float> heat(3);
  predictor.predict(cells, heat);
  CHECK(heat == expected);
  CHECK(heat[0] > 4000);
  CHECK_THROWS_WITH(predictor.predict(std::vector<float>(6), heat), mentions("holds text"));
}

TEST_CASE_METHOD(Run, "a loaded run transforms image files as train_app does") {
  train({"--data", IMAGES, "--model", "mlp", "--augment", "random-resized-crop:6,flip",
         "--val-transform", "resize:6x6,normalize:imagenet"});
  std::vector<fs::path> paths;
  for (const auto& entry : fs::recursive_directory_iterator(IMAGES)) {
    if (entry.is_regular_file()) paths.push_back(entry);
  }
  std::ranges::sort(paths);
  std::vector<std::string> files(paths.size());
  std::ranges::transform(paths, files.begin(), read_file);
  std::vector<std::span<const std::byte>> images;
  for (const std::string& file : files) images.push_back(std::as_bytes(std::span(file)));

  LocalPredictor predictor = load();
  CHECK(predictor.encoding().classes == std::vector<std::string>{"ant", "bee", "cow"});
  std::vector<float> logits(3 * images.size());
  predictor.predict(images, logits);
  CHECK(logits == predict(IMAGES));
}

TEST_CASE_METHOD(Run, "a loaded run of a model file takes tokens as train_app does") {
  const fs::path model = folder.write(
      "gpt.toml", "family = \"gpt-nano\"\ncontext = 4\nwidth = 8\nheads = 2\nlayers = 1\n");
  const fs::path text = folder.write("in.txt", "to be or not to be, that is the question");
  train({"--model", model, "--data", text, "--val-split", "0"});
  fs::remove(model);

  LocalPredictor predictor = load();
  const std::vector<std::int32_t> tokens = data::Tokenizer().encode("question");
  std::vector<float> logits(2 * predictor.output_width());
  predictor.predict({DType::i32, {2, 4}, tokens.data()}, logits);
  CHECK(logits == predict(folder.write("new.txt", "question?")));
  CHECK_THROWS_WITH(predictor.predict(std::vector<float>(8, 300), logits), mentions("0 to 255"));
}

TEST_CASE_METHOD(Run, "a run of a registered model loads, given that model") {
  train({"--model", "mlp", "--data", "synthetic"});
  std::vector<float> expected(10);
  const std::vector<float> image(784, 0.5F);
  load().predict(image, expected);

  // A program that had registered the same network would have left only this other name.
  std::string description = read_file(folder / "run/model.json");
  folder.write("run/model.json", description.replace(description.find("mlp"), 3, "mine"));
  CHECK_THROWS_WITH(load(), mentions("the run's model is mine"));
  const models::Forward forward = [](Graph& graph, const models::ClassifierOptions& options) {
    models::mlp({}, options).record(graph);
  };
  std::vector<float> logits(10);
  app::load_run(folder / "run", {}, {{"mine", forward}}).predict(image, logits);
  CHECK(logits == expected);

  fs::remove(folder / "run/model.json");
  CHECK_THROWS_WITH(load(), mentions("LocalPredictor(model, folder)"));
}

}  // namespace
}  // namespace lockstep::test
