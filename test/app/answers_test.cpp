// What eval, predict, generate and data write, and what they must leave alone.
#include <cmath>
#include <map>

#include <fmt/core.h>

#include <lockstep/io/safetensors.hpp>

#include "app/session.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

const std::string short_run = " --model net.toml --steps 5 --lr 0.02 ";

/// Three classes that overlap.
void write_kinds(const Session& space, const std::string& name) {
  space.write_table(name, "a,b,label", 45, [](int row) {
    return fmt::format("{},{},{}", row % 3 + 3 * noise(row), noise(row + 100), "pqr"[row % 3]);
  });
}

TEST_CASE("mae is in the labels' units, for labels of any scale") {
  const Session space;
  for (const auto& [name, first] : {std::pair{"t.csv", 0}, {"v.csv", 100}}) {
    space.write_table(name, "area,price,rate", 30, [first = first](int row) {
      const double area = noise(first + row);
      return fmt::format("{},{},{}", area, 1e5 * (3 + area), 1e-2 * noise(first + row + 500));
    });
  }
  for (const std::string labels : {"price --drop-columns rate", "price,rate"}) {
    CAPTURE(labels);
    fs::remove_all(space / "a");
    space.output(short_run + "--data t.csv --val-data v.csv --loss mse --out a --label-key " +
                 labels);
    space.output("predict a --data v.csv --to a.csv");
    const auto truth = space.cells("v.csv");
    const auto answers = space.cells("a.csv");
    std::vector<double> errors(answers[0].size());
    double mean = 0;
    for (std::size_t column = 0; column < errors.size(); ++column) {
      for (int row = 1; row <= 30; ++row) {
        errors[column] +=
            std::abs(std::stod(answers[row][column]) - std::stod(truth[row][column + 1])) / 30;
      }
      mean += errors[column] / static_cast<double>(errors.size());
    }
    const auto is_near = [](const Json& value, double expected) {
      return value.get<double>() == Approx(expected).epsilon(1e-3);
    };
    CHECK(is_near(Json::parse(read_file(space / "a/summary.json"))["val_mae"], mean));
    const std::string last = split(read_file(space / "a/metrics.jsonl"), '\n').back();
    CHECK(is_near(Json::parse(last)["val_mae"], mean));
    Json result = space.eval("a");
    CHECK(is_near(result["mae"], mean));
    if (errors.size() == 1) continue;
    CHECK(is_near(result["labels"]["price"]["mae"], errors[0]));
    CHECK(is_near(result["labels"]["rate"]["mae"], errors[1]));
  }
}

TEST_CASE("answers keep the digits of labels that are large beside their spread") {
  const Session space;
  space.write_table("t.csv", "x,label", 30, [](int row) {
    return fmt::format("{},{}", noise(row), 1234567890.0 + row % 5);
  });
  space.output(short_run + "--data t.csv --loss mse --out a");
  space.output("predict a --data t.csv --to a.csv");
  const auto answers = space.cells("a.csv");
  double error = 0;
  for (int row = 0; row < 30; ++row) {
    error += std::abs(std::stod(answers.at(row + 1)[0]) - (1234567890.0 + row % 5)) / 30;
  }
  CHECK(error == Approx(space.eval("a --data t.csv")["mae"].get<double>()).epsilon(1e-3));
}

TEST_CASE("predict gives each class's probability, and eval its recall and precision") {
  const Session space;
  write_kinds(space, "t.csv");
  space.output(short_run + "--data t.csv --out a");
  space.output("predict a --data t.csv --keep-columns label --to a.csv");
  const auto rows = space.cells("a.csv");
  REQUIRE(rows.at(0) == std::vector<std::string>{"label", "class", "probability", "probability_p",
                                                 "probability_q", "probability_r"});
  std::map<std::string, double> predicted;
  std::map<std::string, double> correct;
  for (const std::vector<std::string>& row : std::span(rows).subspan(1)) {
    CHECK(std::stod(row[3]) + std::stod(row[4]) + std::stod(row[5]) == Approx(1));
    CHECK(row[2] == row.at(3 + row[1][0] - 'p'));
    ++predicted[row[1]];
    if (row[0] == row[1]) ++correct[row[1]];
  }
  Json classes = space.eval("a --data t.csv")["classes"];
  REQUIRE(classes.size() == 3);
  for (const std::string name : {"p", "q", "r"}) {
    CHECK(classes[name]["examples"] == 15);
    CHECK(classes[name]["recall"] == correct[name] / 15);
    CHECK(classes[name]["precision"] ==
          (predicted[name] > 0 ? Json(correct[name] / predicted[name]) : Json()));
  }

  // One rank has no example in the last batch, and a bad row is counted nowhere.
  space.write("t.csv", read_file(space / "t.csv") + "1,2,3,4\n");
  const ProcessResult result = space.train(3, "eval a --data t.csv --batch-size 4 --skip-bad 1");
  require_success(result);
  CHECK(Json::parse(result.out)["classes"] == classes);
}

TEST_CASE("predict writes a row for each row, and a kept cell as it was") {
  const Session space;
  write_kinds(space, "t.csv");
  space.output(short_run + "--data t.csv --out a");
  space.write("new.csv", "note,a,b\r\n\"two\r\nlines\",1,1\r\n,,\r\n\" =1+1\",2,2\r\n");
  CHECK_THAT(space.output("predict a --data new.csv --keep-columns note --to a.csv"),
             mentions("wrote 3 rows"));
  CHECK_THAT(read_file(space / "a.csv"), mentions("\n\"two\r\nlines\",") && mentions("\n' =1+1,"));
}

TEST_CASE("predict gives no class for outputs that are not finite") {
  const Session space;
  space.output(short_run + files + "--out a");
  TensorMap weights = io::read_safetensors(space / "a/model.safetensors");
  for (auto& [name, tensor] : weights) {
    for (float& weight : tensor.values<float>()) weight *= 1e30F;
  }
  io::write_safetensors(space / "huge.safetensors", weights);
  check_refused(
      space.run("predict --model net.toml --init huge.safetensors --data x.npy --to a.csv"),
      "row 1 is not finite");
  CHECK_FALSE(fs::exists(space / "a.csv"));
}

TEST_CASE("generate stops at the end of a text") {
  const Session space;
  std::string text;
  for (int copy = 0; copy < 60; ++copy) text += "a <b> c.<|endoftext|>";
  space.write("t.txt", text);
  space.output("--model gpt.toml --data t.txt --steps 120 --lr 0.01 --out a");
  const std::string words = "generate a --checkpoint last --temperature 0 --prompt 'a ' --length ";
  CHECK(space.train(2, words + "60").out == "a <b> c.\n");
  CHECK(space.output(words + "1") == "a <\n");
}

TEST_CASE("no command replaces an input, by any path") {
  const Session space;
  for (const char* name : {"t.csv", "in/p0.csv", "in/p1.csv", "in/sub/q.csv"}) {
    write_kinds(space, name);
  }
  space.write_trees();
  space.output(short_run + "--data t.csv --out a");
  fs::create_directory_symlink("in", space / "alias");
  fs::create_hard_link(space / "in/p0.csv", space / "hard.csv");
  fs::create_symlink("a/model.safetensors", space / "model.csv");
  for (const auto& [words, file] : std::vector<std::pair<std::string, std::string>>{
           {"predict a --data 'in/p{0..1}.csv' --to ", "in/p1.csv"},
           {"predict a --data in --to ", "in/sub/q.csv"},
           {"predict a --data 'alias/p*.csv' --to ", "in/p1.csv"},
           {"predict a --data in --to ", "hard.csv"},
           {"predict a --data in --to ", "t.csv"},
           {"predict a --data in --to ", "model.csv"},
           {"data --data train --sheet ", "train/elm/0.png"}}) {
    CAPTURE(words, file);
    const std::string before = read_file(space / file);
    check_refused(space.run(words + file), "would overwrite the input");
    CHECK(read_file(space / file) == before);
  }

  // Earlier answers are no input, even where they lie among images.
  space.output(short_run + "--data train --out b");
  for (int time = 0; time < 2; ++time)
    space.output("predict b --data train --format images --to train/answers.csv");
}

TEST_CASE("a class's name cannot command the terminal") {
  const Session space;
  space.write_table("t.csv", "a,label", 20, [](int row) {
    return fmt::format("{},{}", noise(row),
                       row % 2 == 0 ? "\x1b[2Jred"
                                    : "\xc2\x9b"
                                      "2Jblue");
  });
  const std::string shown = space.output("data --data t.csv");
  CHECK_THAT(shown, mentions("\\x1b[2Jred") && mentions("\\u009b2Jblue"));
  const std::string trained = space.output(short_run + "--data t.csv --out a");
  for (const std::string& text : {shown, trained, space.output("eval a --data t.csv")}) {
    CHECK(text.find_first_of("\x1b\x9b") == std::string::npos);
  }
}

TEST_CASE("output that cannot be written is a failure") {
  const Session space;
  space.output(short_run + files + "--out a");
  for (const std::string& words : {"data" + files, "data --list 3" + files, "eval a" + files,
                                   std::string("--help"), std::string("--version")}) {
    CAPTURE(words);
    const ProcessResult result = space.run(words + " > /dev/full");
    CHECK(result.exit_code == 1);
    CHECK_THAT(result.err, mentions("cannot write to the standard output"));
  }
}

}  // namespace
}  // namespace lockstep::test
