// Runs that start from pretrained weights or from awkward paths, and are then used again.
#include <fmt/core.h>

#include "app/checks.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

TEST_CASE("a run keeps the size and normalization of its --init, and resumes without its folder") {
  const Workspace space;
  space.write("net.toml", "family = 'resnet20'\ndepths = [1]\nwidths = [4]\n");
  const std::string common = "--model net.toml --batch-size 16 --steps 4" + files + validation;
  train(space, 1, common, "first");
  fs::create_directory(space / "hub");
  fs::copy(space / "first/model.safetensors", space / "hub");
  space.write("hub/config.json", R"({"architecture": "resnet18", "pretrained_cfg":
      {"input_size": [1, 6, 6], "crop_pct": 0.85, "mean": [0.25], "std": [0.5]}})");
  const std::string transforms = "resize:7,center-crop:6,normalize:0.25:0.5";

  const std::string eval = "eval --model net.toml" + files + "--init ";
  const ProcessResult taken = space.train(1, eval + "hub");
  require_success(taken);
  CHECK(taken.out == space.train(1, eval + "hub --val-transform " + transforms).out);
  CHECK(taken.out != space.train(1, eval + "hub --val-transform resize:8,normalize:0:1").out);

  train(space, 1, common + "--init hub --augment " + transforms, "typed");
  const std::string tuning = common + "--init hub --stop-at-step 2";
  CHECK(space.train(1, tuning + " --out tuned").exit_code == 75);
  fs::remove_all(space / "hub");
  train(space, 1, tuning, "tuned");
  CHECK(same_model(space / "typed", space / "tuned"));
  CHECK_THAT(read_file(space / "tuned/model.json"), mentions(transforms));
}

TEST_CASE("a frozen head of random numbers is refused before a folder is made") {
  const Workspace space;
  check_refused(space.train(1, "--model mlp --freeze fc4 --out run" + files), "could never learn");
  CHECK_FALSE(fs::exists(space / "run"));
}

TEST_CASE("a config file may be a pipe") {
  const Workspace space;
  require_success(space.shell("echo 'steps = 3' | " + train_app() +
                              " --config /dev/stdin --model mlp --out run" + files));
  CHECK(Json::parse(read_file(space / "run/summary.json")).at("steps") == 3);
}

TEST_CASE("a run reads its own config.toml, whatever its working folder is called") {
  const Workspace space;
  const std::string folder = GENERATE("exp[1]", "exp{1..2}", "caf\xE9");
  fs::create_directory(space / folder);
  for (int part = 0; part < 2; ++part) {
    std::string table = "x,label\n";
    for (int row = 0; row < 10; ++row)
      table += fmt::format("{}.5,{}\n", row * 7 % 10 + 20 * part, row % 2);
    space.write(fmt::format("{}/p{}.csv", folder, part), table);
  }
  const std::string there = "env -C '" + folder + "' " + train_app();
  require_success(space.shell(there + " --data 'p*.csv' --val-split 0.25 --steps 2 --out ../a"));
  const ProcessResult evaluation = space.shell(train_app() + " eval a");
  require_success(evaluation);
  CHECK(Json::parse(evaluation.out).at("examples") == 5);
  require_success(space.shell(train_app() + " --config a/config.toml --out b"));
  CHECK(same_model(space / "a", space / "b"));
}

}  // namespace
}  // namespace lockstep::test
