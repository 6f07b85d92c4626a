// A run's weights keep their meaning: in any of its checkpoints, and as the start of another run.
#include <array>

#include <fmt/core.h>

#include "app/session.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

const std::string trees =
    " --model net.toml --data train --lr 0.02 --augment resize:2,normalize:0.5:0.1 ";
const std::string pets = " --model net.toml --data pets.csv --batch-size 16 --lr 0.02 ";

/// The label follows from the weight. `order` places the weight, the age and the label.
void write_pets(const Session& space, const std::string& name, const std::string& order,
                const std::vector<std::string>& labels, int first = 0) {
  const auto line = [&](const auto&... cells) {
    return fmt::format(fmt::runtime(order), cells...);
  };
  space.write_table(name, line("weight", "age", "label"), 60, [&](int row) {
    const std::size_t kind = first + row % (labels.size() - first);
    return line(1000 * (static_cast<double>(kind) + noise(row) / 2), noise(row + 100),
                labels[kind]);
  });
}

double logged(const Session& space, const std::string& run, int step) {
  for (const std::string& line : split(read_file(space / run / "metrics.jsonl"), '\n')) {
    const Json entry = Json::parse(line);
    if (entry["step"] == step && entry.contains("val_loss")) return entry["val_loss"];
  }
  throw std::runtime_error(fmt::format("step {} was not evaluated", step));
}

TEST_CASE("a checkpoint reads images with its run's transforms and classes") {
  const Session space;
  space.write_trees();
  space.write_image("test/elm/0.png", 0.48F);
  space.write_image("test/oak/0.png", 0.83F);
  space.output(trees + "--steps 60 --out a");
  const Json expected = space.eval("a --data test");
  CHECK(expected["accuracy"] == 1);
  const std::string file = "a/checkpoints/step-000000060/model.safetensors";
  fs::create_symlink(file, space / "link");
  for (const std::string& init : {file, std::string("a/model.safetensors"), std::string("link")}) {
    CHECK(space.eval("--model net.toml --data test --init " + init) == expected);
  }
  fs::copy(space / file, space / "alone.safetensors");
  check_refused(space.run("eval --model net.toml --init alone.safetensors --data test"),
                "names 2 classes, and the weights have 3");
}

TEST_CASE("eval and predict take any checkpoint of a stopped run, and check it") {
  const Session space;
  write_pets(space, "pets.csv", "{0},{1},{2}", {"cat", "dog", "pig"});
  const std::string job = pets + "--val-split 0.2 --epochs 9 --checkpoint-every 3 --out a";
  REQUIRE(space.run(job + " --stop-at-step 10").exit_code == 75);
  CHECK(space.eval("a --checkpoint 6")["loss"].get<double>() == Approx(logged(space, "a", 6)));
  const Json best = space.eval("a --checkpoint best");
  CHECK(best["loss"].get<double>() == Approx(logged(space, "a", 9)));
  CHECK(space.eval("--model net.toml --init a/checkpoints/step-000000009/model.safetensors") ==
        best);
  CHECK(space.eval("a") == space.eval("a --checkpoint 10"));
  space.output("predict a --checkpoint best --data pets.csv --to a.csv");
  CHECK(space.cells("a.csv").size() == 61);

  check_refused(space.run("eval a --checkpoint 7"), "no checkpoint of step 7");
  check_refused(space.run("eval a/model.safetensors --checkpoint 6"), "no file of weights");
  const std::string file = "a/checkpoints/step-000000006/model.safetensors";
  std::string bytes = read_file(space / file);
  bytes.back() ^= 1;
  space.write(file, bytes);
  check_refused(space.run("eval a --checkpoint 6"), "does not match its checksum");
  check_refused(space.run(pets + "--init " + file), "does not match its checksum");
}

TEST_CASE("after --patience, the run's model is the best, and last is the last step") {
  const Session space;
  space.write_table("noise.csv", "a,b,label", 40, [](int row) {
    return fmt::format("{},{},{}", noise(row), noise(row + 100),
                       noise(row + 200) < 0.5 ? "x" : "y");
  });
  space.output("--data noise.csv --val-split 0.5 --epochs 200 --lr 0.01 --patience 3 --out a");
  const Json summary = Json::parse(read_file(space / "a/summary.json"));
  REQUIRE(summary["ending"] == "patience");
  CHECK(space.eval("a")["loss"].get<double>() == Approx(summary["best"]["value"].get<double>()));
  CHECK(space.eval("a --checkpoint best") == space.eval("a"));
  CHECK(space.eval("a --checkpoint last")["loss"].get<double>() ==
        Approx(logged(space, "a", summary["steps"])));
}

TEST_CASE("--init from a run takes columns and classes by name, and keeps the statistics") {
  const Session space;
  write_pets(space, "pets.csv", "{0},{1},{2}", {"cat", "dog", "pig"});
  space.output(pets + "--epochs 40 --out a");
  const Json before = space.eval("a --data pets.csv");
  REQUIRE(before["accuracy"] == 1);

  // Without cats, the mean weight is another.
  write_pets(space, "some.csv", "{2},{1},{0}", {"cat", "dog", "pig"}, 1);
  const std::string idle = " --steps 1 --lr 0 --out ";
  for (int run = 0;
       const char* init : {"a", "a/model.safetensors", "a/checkpoints/step-000000160"}) {
    const std::string out = fmt::format("b{}", run++);
    space.output(fmt::format("--data some.csv --init {}{}{}", init, idle, out));
    CHECK(space.eval(out + " --data pets.csv") == before);
  }

  // "ape" takes the first number, and the known classes move up with their weights.
  write_pets(space, "more.csv", "{1},{0},{2}", {"cat", "dog", "pig", "ape"});
  space.output("--model net.toml --data more.csv --init a/model.safetensors" + idle + "c");
  space.output("predict a --data pets.csv --to a.csv");
  space.output("predict c --data pets.csv --to c.csv");
  const auto dog_to_pig = [&](const std::string& file) {
    const std::vector<std::vector<std::string>> rows = space.cells(file);
    const auto of = [&](const std::string& name) {
      return std::stod(rows[2].at(std::ranges::find(rows[0], name) - rows[0].begin()));
    };
    return of("probability_dog") / of("probability_pig");
  };
  CHECK(dog_to_pig("c.csv") == Approx(dog_to_pig("a.csv")).epsilon(1e-3));
}

TEST_CASE("--init from a run takes its transforms, and resumes once that run is gone") {
  const Session space;
  space.write_trees();
  space.output(trees + "--steps 60 --out a");
  const Json before = space.eval("a --data train");
  const std::string job =
      "--model net.toml --data train --init a/model.safetensors --lr 0 --steps 2 ";
  const std::array jobs{job + "--out b", job + "--augment flip --out c"};
  for (const std::string& one : jobs) REQUIRE(space.run(one + " --stop-at-step 1").exit_code == 75);
  fs::remove_all(space / "a");
  for (const std::string& one : jobs) space.output(one);
  CHECK(space.eval("b --data train") == before);
  CHECK(space.eval("c --data train") == before);
}

TEST_CASE("--out alone resumes a run, and extends it") {
  const Session space;
  const std::string job = "--model net.toml --batch-size 8 --lr 0.02 --steps 6" + files;
  space.output(job + "--out whole");
  REQUIRE(space.run(job + "--out a --stop-at-step 3").exit_code == 75);
  fs::remove(space / "net.toml");
  CHECK_THAT(space.output("--out a"), mentions("resuming from step 3"));
  CHECK(same_model(space / "a", space / "whole"));
  CHECK_THAT(space.output("--out a --steps 8"), mentions("extended from 6 to 8"));
}

TEST_CASE("only rank 0 needs to see a run") {
  const Session space;
  write_pets(space, "pets.csv", "{0},{1},{2}", {"cat", "dog", "pig"});
  space.output(pets + "--val-split 0.2 --epochs 2 --out a");
  fs::create_directory(space / "host");
  write_pets(space, "new.csv", "{2},{1},{0}", {"cat", "dog", "pig"}, 1);
  fs::copy(space / "new.csv", space / "host");
  const auto on_two_hosts = [&](const std::string& words) {
    return space.train(1,
                       fmt::format("{0} : -np 1 env -C host TMPDIR=. {1} {0}", words, train_app()));
  };
  const ProcessResult scored = on_two_hosts("eval a");
  require_success(scored);
  CHECK(Json::parse(scored.out)["classes"] == space.eval("a")["classes"]);

  const ProcessResult begun =
      on_two_hosts("--init a --data new.csv --lr 0 --steps 2 --stop-at-step 1 --out b");
  REQUIRE(begun.exit_code == 75);
  const ProcessResult resumed = on_two_hosts("--out b");
  require_success(resumed);
  CHECK(space.eval("b --data pets.csv") == space.eval("a --data pets.csv"));
  for (const fs::path& entry : fs::directory_iterator(space / "host")) {
    CHECK_FALSE(entry.filename().string().starts_with("lockstep-run-"));
  }
}

TEST_CASE("a run resumes with its own command after the run that it started from has gone on") {
  const Session space;
  space.write_table("t.csv", "a,label", 40,
                    [](int row) { return fmt::format("{},{}", noise(row), "xy"[row % 2]); });
  const std::string job =
      GENERATE(as<std::string>(), "--keep-checkpoints 1", "--keep-checkpoints 9") +
      " --model net.toml --data t.csv --steps 4 ";
  REQUIRE(space.run(job + "--stop-at-step 2 --out parent").exit_code == 75);
  REQUIRE(space.run(job + "--init parent --stop-at-step 2 --out child").exit_code == 75);
  space.output("--out parent");
  CHECK_THAT(space.output(job + "--init parent --out child"), mentions("resuming from step 2"));
}

TEST_CASE("examples of one class are refused, and one example of another is found") {
  const Session space;
  for (const int other : {-1, 77}) {
    space.write_table("t.csv", "a,label", 200, [&](int row) {
      return fmt::format("{},{}", noise(row), row == other ? "dog" : "cat");
    });
    const ProcessResult result = space.run("--model net.toml --data t.csv --steps 1");
    if (other < 0) check_refused(result, "has the class cat, so there is nothing to learn");
    if (other > 0) CHECK(result.exit_code == 0);
  }
}

TEST_CASE("runs of release 0.1.0 resume, evaluate and predict with the encoding that they stored") {
  const Session space;
  fs::copy(FIXTURES "/release-0.1.0", space.path(), fs::copy_options::recursive);
  // Both have a column of row numbers, and the second trains on its validation file too.
  for (const std::string run : {"split", "overlap"}) {
    CAPTURE(run);
    CHECK(space.eval(run + " --checkpoint best")["loss"].get<double>() ==
          Approx(logged(space, run, 2)).epsilon(1e-4));
    const std::string encoding = read_file(space / run / "encoding.json");
    CHECK_THAT(space.output("--out " + run), mentions("resuming from step 2"));
    CHECK(read_file(space / run / "encoding.json") == encoding);
    CHECK(space.eval(run)["loss"].get<double>() == Approx(logged(space, run, 4)));
    space.output("predict " + run + " --data rows/b.csv --to answers.csv");
    CHECK(space.cells("answers.csv").size() == 21);
  }
}

}  // namespace
}  // namespace lockstep::test
