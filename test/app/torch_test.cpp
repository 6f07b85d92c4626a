// --model FILE.pt2: training, resuming, eval and predict, with the small modules of test/torch.
#include <filesystem>

#include <lockstep/app/runs.hpp>
#include <lockstep/io/arrays.hpp>
#include <lockstep/io/safetensors.hpp>

#include "app/session.hpp"
#include "support/npz.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

fs::path torch_fixture(const std::string& name) {
  return fs::path(SOURCE_ROOT) / "test/torch/fixtures" / name;
}

/// It has copies of the named modules, and images.npz for those that take images.
struct TorchSession : Session {
  explicit TorchSession(std::initializer_list<std::string> modules) {
    for (const std::string& name : modules) fs::copy(torch_fixture(name + ".pt2"), path());
    std::vector<float> pixels;
    std::vector<std::int64_t> labels;
    for (int example = 0; example < 24; ++example) {
      // No example has the class 0, and the labels are still taken as they are.
      labels.push_back(1 + example % 2);
      while (std::ssize(pixels) < 36 * std::ssize(labels)) {
        pixels.push_back(static_cast<float>(noise(static_cast<int>(pixels.size())) *
                                            (0.3 + 0.7 * (example % 2))));
      }
    }
    save_npz(*this / "images.npz",
             {{"x", Tensor({24, 6, 6}, pixels)}, {"y", Tensor({24}, labels)}});
  }
};

TEST_CASE("a module from PyTorch trains, and its run needs nothing outside its folder") {
  const TorchSession space({"dropout"});
  const std::string options =
      "--model dropout.pt2 --data images.npz --val-split 0.25 --batch-size 6 --steps 40 --lr 0.02 "
      "--exact --micro-batch 2";
  const Json summary = train(space, 3, options, "whole");
  CHECK(space.train(1, options + " --stop-at-step 7 --out parts").exit_code == 75);
  fs::remove(space / "dropout.pt2");
  train(space, 2, "", "parts");
  CHECK(same_model(space / "whole", space / "parts"));
  CHECK(space.eval("parts").at("accuracy") == 1.0);
  space.output("predict parts --data images.npz --to logits.npy");
  CHECK(io::read_npy(space / "logits.npy").shape() == Shape{24, 3});
  const TensorMap weights = io::read_safetensors(space / "parts/model.safetensors");
  CHECK(weights.at("norm.num_batches_tracked").values<std::int64_t>()[0] == 80);
  CHECK(weights.at("fixed.num_batches_tracked").values<std::int64_t>()[0] == 0);
  CHECK_NOTHROW(app::load_run(space / "parts"));
}

TEST_CASE("a run resumes with another export of its module, and with no other module") {
  const TorchSession space({"classifier", "dropout"});
  const std::string options = " --data images.npz --batch-size 8 --steps 4 --out run";
  CHECK(space.run("--model classifier.pt2 --stop-at-step 2" + options).exit_code == 75);
  check_refused(space.run("--model dropout.pt2" + options), "--model");
  fs::rename(space / "classifier.pt2", space / "again.pt2");
  CHECK_THAT(space.output("--model again.pt2" + options), mentions("resuming from step 2"));
}

TEST_CASE("a file's own weights predict as its module does, from arrays by name or by position") {
  const TorchSession space({"language"});
  const TensorMap twin = io::read_safetensors(torch_fixture("language.safetensors"));
  const Tensor& ids = twin.at("input0/ids");
  const Tensor& mask = twin.at("input0/mask");
  save_npz(space / "text.npz", {{"ids", ids}, {"mask", mask}, {"a", ids}, {"b", mask}, {"y", ids}});
  for (const std::string keys : {"", "--input-key mask,ids", "--input-key a,b"}) {
    space.output("predict --model language.pt2 --data text.npz --to logits.npy " + keys);
    const Tensor logits = io::read_npy(space / "logits.npy");
    REQUIRE(logits.shape() == twin.at("first/logits").shape());
    for (std::size_t at = 0; const float expected : twin.at("first/logits").values<float>()) {
      CHECK(logits.values<float>()[at++] == Approx(expected).margin(1e-4));
    }
  }
  // The run has tied weights, and a mask of infinities among its buffers.
  train(space, 2, "--model language.pt2 --data text.npz --batch-size 4 --steps 30 --lr 0.02",
        "run");
  CHECK(space.eval("run --data text.npz").at("perplexity") <
        space.eval("--model language.pt2 --data text.npz").at("perplexity"));
  const TensorMap weights = io::read_safetensors(space / "run/model.safetensors");
  CHECK(weights.at("head.weight") == weights.at("tokens.weight"));
  CHECK(weights.at("positions") == twin.at("state/positions"));
  train(space, 1, "--init run --data text.npz --steps 1", "tuned");

  Tensor beyond = ids;
  beyond.values<std::int32_t>()[3] = 11;
  save_npz(space / "bad.npz", {{"ids", beyond}, {"mask", mask}});
  check_refused(space.run("predict run --data bad.npz --to logits.npy"), "has 11 in \"ids\"");
}

TEST_CASE("a module that gives logits for tokens trains on text, and generates") {
  const TorchSession space({"bytes"});
  std::string text;
  while (text.size() < 4000) text += "lockstep ";
  space.write("text.txt", text);
  train(space, 2, "--model bytes.pt2 --data text.txt --steps 150 --batch-size 8 --lr 0.05", "run");
  CHECK(space.eval("run --data text.txt").at("accuracy") > 0.9);
  CHECK_THAT(space.output("generate run --prompt lock --length 4 --temperature 0"),
             mentions("lockstep"));
}

TEST_CASE("the labels' shape shows which end of the output has the classes") {
  const TorchSession space({"points-first", "points-last"});
  std::vector<float> signals;
  std::vector<std::int64_t> labels;
  for (int point = 0; point < 8 * 6; ++point) labels.push_back(1 + point % 5 % 2);
  for (int index = 0; index < 8 * 4 * 6; ++index)
    signals.push_back(labels[index / 24 * 6 + index % 6] == 1 ? -1 : 1);
  save_npz(space / "points.npz",
           {{"x", Tensor({8, 4, 6}, signals)}, {"y", Tensor({8, 6}, labels)}});
  for (const std::string name : {"points-first", "points-last"}) {
    train(space, 1,
          "--data points.npz --class-weights 1,2,3 --steps 30 --lr 0.1 --model " + name + ".pt2",
          name);
    CHECK(space.eval(name + " --data points.npz").at("accuracy") == 1.0);
  }
}

TEST_CASE("synthetic data fits any module") {
  const TorchSession space({"classifier", "language"});
  for (const std::string model : {"classifier.pt2", "language.pt2", "classifier.pt2 --loss mse"}) {
    const TempDir out;
    space.output("--data synthetic --steps 2 --batch-size 4 --model " + model + " --out " +
                 (out / "run").string());
  }
}

TEST_CASE("what does not fit a module is refused before step 1") {
  const TorchSession space({"classifier", "evaluation-mode", "random", "stateful", "language"});
  const auto [options, cause] = GENERATE(table<std::string, std::string>({
      {"--model evaluation-mode.pt2 --data images.npz", "exported in evaluation mode"},
      {"--model random.pt2 --data synthetic", "Give --eval-model, a second file"},
      {"--model stateful.pt2 --data synthetic", "add_ changes steps"},
      {"--model classifier.pt2 --data x.npy --labels y.npy --loss mse",
       "takes [1, 6, 6] as x, and an example is [1, 8, 8]"},
      {"--model classifier.pt2 --data images.npz --classes 5", "Give the model another head"},
      {"--model classifier.pt2 --data images.npz --dropout 0.1", "Set it in PyTorch"},
      {"--model language.pt2 --data images.npz --input-key x", "takes 2 inputs (ids and mask)"},
  }));
  check_refused(space.run(options + " --out run"), cause);
}

}  // namespace
}  // namespace lockstep::test
