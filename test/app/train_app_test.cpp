// train_app as users start it: under mpirun, on files.
#include <set>

#include <lockstep/io/safetensors.hpp>

#include "app/checks.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

const std::string mlp = " --model mlp --batch-size 16" + files;

TEST_CASE("--help and --version answer once for the job") {
  const Workspace space;
  const ProcessResult help = space.train(3, "--help");
  require_success(help);
  CHECK(occurrences(help.out, "Usage:") == 1);
  CHECK(space.train(2, "--version").out == "Lockstep " + std::string(version()) + "\n");
}

TEST_CASE("a run learns, says so in plain lines, and fills a new folder") {
  const Workspace space;
  const ProcessResult result = space.train(2, "train --epochs 8" + mlp + validation);
  require_success(result);
  const fs::path run = *fs::directory_iterator(space / "runs");
  CHECK(occurrences(result.out, "2 ranks on 1 host") == 1);
  CHECK(occurrences(result.out, "saved in runs/" + run.filename().string() + "\n") == 1);
  CHECK(result.out.find_first_of("\r\x1b") == std::string::npos);

  std::set<std::string> names;
  for (const fs::path& file : fs::directory_iterator(run)) {
    const std::string name = file.filename();
    names.insert(name.starts_with("events.out.tfevents.") ? "events" : name);
  }
  CHECK(names == std::set<std::string>{"checkpoints", "config.toml", "encoding.json", "events",
                                       "metrics.jsonl", "model.json", "model.safetensors",
                                       "run.json", "summary.json"});

  const Json summary = Json::parse(read_file(run / "summary.json"));
  std::string keys;
  for (const auto& item : summary.items()) keys += item.key() + ' ';
  CHECK(keys ==
        "format_version ranks steps skipped_steps examples_seen bad_examples train_loss "
        "val_loss val_accuracy val_examples "
        "median_step_ms examples_per_second step_split_ms replica_hashes peak_rss_mib ending "
        "failures seconds_lost_to_failures best ");
  CHECK((summary["ranks"] == 2 && summary["steps"] == 24 && summary["examples_seen"] == 8 * 47));
  CHECK(summary["val_accuracy"] > 0.9);
  CHECK((summary["median_step_ms"] > 0 && summary["examples_per_second"] > 0));
  CHECK(summary["peak_rss_mib"].at(1) > 1);

  const Json last = Json::parse(split(read_file(run / "metrics.jsonl"), '\n').back());
  CHECK((last["step"] == 24 && last["epoch"] == 8 && last["loss"] > 0 && last["lr"] > 0));
  CHECK(last["val_loss"] == summary["val_loss"]);
}

TEST_CASE("without a validation set its keys are null") {
  const Json summary = train(Workspace(), 2, "--model mlp --data synthetic --batch-size 2", "a");
  CHECK(summary["steps"] == 100);
  for (const char* key : {"val_loss", "val_accuracy", "val_examples"}) {
    CHECK(summary.at(key).is_null());
  }
}

TEST_CASE("a run's config.toml repeats it from another folder, with its schedule in epochs") {
  const Workspace space;
  train(space, 2,
        "--model mlp --batch-size 16 --data x-idx3-ubyte --labels y-idx1-ubyte --val-split 0.2 "
        "--epochs 3 --seed 5 --dropout 0.1 --label-smoothing 0.1 --clip-norm 0.5 --lr 0.03 "
        "--schedule step --warmup-epochs 1 --lr-milestones 2 --lr-decay 0.5 --log-every 1",
        "a");
  std::vector<double> rates;
  for (const std::string& line : split(read_file(space / "a/metrics.jsonl"), '\n')) {
    rates.push_back(Json::parse(line)["lr"]);
  }
  CHECK_THAT(rates, Catch::Matchers::Approx<double>(
                        {0.01, 0.02, 0.03, 0.03, 0.03, 0.03, 0.015, 0.015, 0.015}));

  require_success(
      space.shell("env -C val " + launcher(2) + train_app() + " --config ../a/config.toml"));
  const fs::path repeat = *fs::directory_iterator(space / "val/runs");
  CHECK(same_model(space / "a", repeat));
  CHECK(read_file(space / "a/config.toml") == read_file(repeat / "config.toml"));
  CHECK(read_file(space / "a/metrics.jsonl") == read_file(repeat / "metrics.jsonl"));
}

TEST_CASE("the rank count changes the training by rounding only") {
  // Batches of 15, 15, 15 and 2, in micro-batches of up to 4.
  const std::string options = "--model cnn --optimizer sgd --dropout 0.3 --batch-size 15 " +
                              std::string("--epochs 1 --schedule constant") + files + validation;
  const Workspace space;
  const auto weights = [&](const std::string& run) {
    return io::read_safetensors(space / run / "model.safetensors");
  };
  train(space, 1, options + "--lr 0", "start");
  const Json one = train(space, 1, options, "1");
  const double change = distance(weights("start"), weights("1"));
  REQUIRE(change > 0.01);

  for (const int ranks : {2, 3, 5}) {
    CAPTURE(ranks);
    const std::string run = std::to_string(ranks);
    const Json summary = train(space, ranks, options + "--micro-batch 4", run);
    CHECK(distance(weights(run), weights("1")) / change <= 2e-3);
    CHECK(summary["replica_hashes"] == Json(std::vector(ranks, summary["replica_hashes"].at(0))));
    CHECK((summary["examples_seen"] == 47 && summary["val_examples"] == 13));
    CHECK(summary["val_loss"].get<double>() == Approx(one["val_loss"].get<double>()));
  }
  CHECK(one["val_examples"] == 13);
  train(space, 3, options + "--micro-batch 4", "again");
  CHECK(same_model(space / "3", space / "again"));
}

TEST_CASE("bad input gives one message and exit code 2, and leaves the folder free") {
  const Workspace space;
  train(space, 1, mlp + "--steps 1 --classes 5", "taken");
  const std::string taken = read_file(space / "taken/summary.json");
  space.write("cut.npy", read_file(space / "x.npy").substr(0, 1000));
  space.write("bad.toml", "\nlearning_rate = 1\n");
  for (const auto& [options, cause] : std::vector<std::pair<std::string, std::string>>{
           {"--epoch 1", "unknown option --epoch"},
           {"--config bad.toml", "bad.toml, line 2"},
           {"--data absent.npy", "absent.npy"},
           {"--data cut.npy", "cut.npy"},
           {"--classes 3", "y.npy"},
           {"--val-data val/x.npy", "--val-labels"},
           {"--model cnn --init taken/model.safetensors", "lacks conv1.bias"},
           {"--device cuda", "--device cpu"},
           {"--precision tf32", "tf32 needs a GPU"},
           {"--out x.npy/run", "x.npy is a file"},
           {"--checkpoint-every soon", "auto, a number of steps or a duration"},
           {"--patience 2", "needs a validation set"},
           {"--out taken", "in which --classes is 5, and now it is not given"}}) {
    check_refused(space.train(3, mlp + "--out run " + options), cause);
    CHECK_FALSE(fs::exists(space / "run"));
  }
  CHECK(read_file(space / "taken/summary.json") == taken);
}

TEST_CASE("ranks that were given different options or data are refused") {
  const Workspace space;
  const auto with_second_rank = [&](const std::string& options) {
    return space.train(1, mlp + "--out run : -np 1 " + train_app() + mlp + "--out run " + options);
  };
  check_refused(with_second_rank("--lr 0.5"), "rank 0 has --lr 0.002, but rank 1 has --lr 0.5");
  check_refused(with_second_rank("--data val/x.npy --labels val/y.npy"), "differs from x.npy");
  require_success(with_second_rank("--micro-batch 3 --out elsewhere"));
  CHECK_FALSE(fs::exists(space / "elsewhere"));
}

TEST_CASE("a terminal gets a bar that fits, unless mpirun's output goes elsewhere") {
  const Workspace space;
  const auto on_terminal = [&](int columns, const std::string& line) {
    space.write("job.sh", "stty cols " + std::to_string(columns) + "\n" + line);
    const ProcessResult result = space.shell("script -qec 'sh job.sh' /dev/null");
    require_success(result);
    return result.out;
  };
  const std::string job = train_app() + mlp + "--epochs 2";
  space.write("wrapper.sh", job + "\nexit $?");
  for (const auto& [columns, line] : std::vector<std::pair<int, std::string>>{
           {120, launcher(2) + job}, {60, launcher(1) + "sh wrapper.sh"}, {80, job}}) {
    const std::string screen = on_terminal(columns, line);
    INFO(screen);
    int bars = 0;
    for (const std::string& part : split(screen, '\r')) {
      if (!part.ends_with(" left\x1b[K")) continue;
      ++bars;
      CHECK_THAT(part, mentions("[=") && mentions("] loss ") && mentions(" examples/s "));
      CHECK(std::ssize(part) - 3 == columns - 1);
    }
    CHECK(bars > 0);
    CHECK_THAT(screen, mentions("\r\x1b[Kepoch 1/2") && mentions("\r\x1b[Kfinished"));
  }
  for (const std::string redirection : {" > log", " | cat > log"}) {
    on_terminal(80, launcher(2) + job + redirection);
    const std::string log = read_file(space / "log");
    CHECK_THAT(log, mentions("step 1/6") && !mentions("\r") && !mentions("\x1b"));
  }
}

}  // namespace
}  // namespace lockstep::test
