// No example that a run is scored on is one that it learnt from.
#include <algorithm>
#include <bit>
#include <cmath>
#include <fstream>
#include <set>

#include <fmt/ranges.h>

#include <lockstep/data/datasets.hpp>
#include <lockstep/data/pipeline.hpp>
#include <lockstep/io/arrays.hpp>

#include "app/session.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

const std::string two_steps = " --model net.toml --steps 2 ";

void write_noise(const Session& space, const std::string& name, int rows, int first) {
  space.write_table(name, "a,b,label", rows, [&](int row) {
    return fmt::format("{},{},{}", noise(first + row), noise(first + row + 1000), "xy"[row % 2]);
  });
}

TEST_CASE("a validation file that --data covers is left out, and a copy of the data is refused") {
  const Session space;
  write_noise(space, "t/train.csv", 40, 0);
  write_noise(space, "t/val.csv", 10, 40);
  const std::string job = "--model net.toml --epochs 2 --data t/*.csv --val-data t/val.csv --out a";
  REQUIRE(space.run(job + " --stop-at-step 1").exit_code == 75);
  space.output(job);
  CHECK(Json::parse(read_file(space / "a/summary.json"))["examples_seen"] == 80);
  CHECK(space.eval("a")["examples"] == 10);

  fs::copy(space / "t/train.csv", space / "copy.csv");
  check_refused(space.run(two_steps + "--data t/train.csv --val-data copy.csv"),
                "validation set too");
}

TEST_CASE("validation leaves out the rows that training has a copy of") {
  const Session space;
  // The last 60 rows repeat the first 60.
  space.write_table("t.csv", "a,b,label", 460, [](int line) {
    const int row = line % 400;
    return fmt::format("{},{},{}", noise(row), noise(row + 1000), "xy"[row % 2]);
  });
  const std::string job = two_steps + "--data t.csv --val-split 0.25 --out a ";
  REQUIRE(space.run(job + "--stop-at-step 1").exit_code == 75);
  CHECK_THAT(space.output(job), mentions("of its 115 examples, which training has too"));

  const data::Dataset ids =
      data::from_function(460, {{"id", DType::i32}}, [](auto& key, data::Example to) {
        to.field<std::int32_t>(0)[0] = static_cast<std::int32_t>(key.id);
      });
  const data::Dataset part = data::hold_out(ids, 0.25).validation;
  std::set<std::int32_t> held;
  for (std::int64_t place = 0; place < part->size(); ++place) {
    std::int32_t id = 0;
    part->read_label({place}, &id);
    held.insert(id);
  }
  const auto unseen = std::ranges::count_if(held, [&](std::int32_t id) {
    return (id >= 60 && id < 400) || held.contains(id < 60 ? id + 400 : id - 400);
  });
  REQUIRE(unseen < 115);
  CHECK(Json::parse(read_file(space / "a/summary.json"))["val_examples"] == unseen);
  CHECK(space.eval("a")["examples"] == unseen);
}

TEST_CASE("a run that starts from another holds out what that one did") {
  const Session space;
  write_noise(space, "t.csv", 60, 0);
  const std::string data = two_steps + "--data t.csv ";
  space.output(data + "--val-split 0.25 --seed 5 --out parent");
  space.output(data + "--val-split 0.25 --init parent --lr 0 --out child");
  CHECK(space.eval("child")["loss"] == space.eval("parent")["loss"]);
  for (const char* other : {"--val-split 0.25 --seed 6", "--val-split 0.5"}) {
    check_refused(space.run(data + "--init parent " + other), "its --val-split 0.25 and --seed 5");
  }
  space.output(data + "--out whole");
  check_refused(space.run(data + "--init whole --val-split 0.25"), "that whole was trained on");
  check_refused(space.run("--init whole --steps 2"), "Give --data");

  // One row fewer shifts the share onto rows that were trained on.
  write_noise(space, "parent.csv", 300, 0);
  write_noise(space, "shifted.csv", 298, 2);
  write_noise(space, "new.csv", 300, 300);
  space.output(two_steps + "--data parent.csv --val-split 0.25 --out first");
  const std::string child = two_steps + "--init first --val-split 0.25 --data ";
  space.output(child + "new.csv");
  check_refused(space.run(child + "shifted.csv"), "that first was trained on");
  write_noise(space, "parent.csv", 298, 2);
  check_refused(space.run(child + "parent.csv"), "The files have changed since");
}

TEST_CASE("a language model is not validated on the text that it trains on") {
  const Session space;
  std::string text;
  for (int index = 0; index < 800; ++index) text += static_cast<char>('a' + 26 * noise(index));
  space.write("a.txt", text);
  space.write("copy.txt", text);
  for (const std::string name : {"a.txt", "copy.txt"}) {
    check_refused(space.run("--model gpt.toml --steps 1 --data a.txt --val-data " + name), name);
  }

  space.output("--model gpt.toml --steps 1 --data a.txt --val-split 0.2 --out run");
  CHECK(space.eval("run --context 8")["examples"] == 19);
  std::ranges::rotate(text, text.begin() + 400);
  space.write("a.txt", text);
  check_refused(space.run("eval run"), "has changed");
}

TEST_CASE("a table's statistics come from the rows that are not held out") {
  const Session space;
  // Each row adds a bit of its own to the sum, so the mean tells how many were counted.
  space.write_table("t.csv", "a,label", 20, [](int row) {
    return fmt::format("{},{}", 1 << (row * 7 % 20), "xy"[row % 2]);
  });
  space.output(two_steps + "--data t.csv --val-split 0.25 --out a");
  const Json column = Json::parse(read_file(space / "a/encoding.json"))["table"]["columns"][0];
  CHECK(std::popcount(static_cast<unsigned>(std::lround(15 * column["mean"].get<double>()))) == 15);
}

TEST_CASE("eval scores the run's own split, or refuses") {
  const Session space;
  write_noise(space, "t.csv", 40, 0);
  space.output(two_steps + "--data t.csv --val-split 0.25 --seed 3 --out a");
  const Json own = space.eval("a");
  CHECK(own["loss"] == Json::parse(read_file(space / "a/summary.json"))["val_loss"]);
  fs::copy(space / "t.csv", space / "moved.csv");
  CHECK(space.eval("a --data moved.csv --val-split 0.25 --seed 3") == own);
  check_refused(space.run("eval a --seed 4"), "which had --seed 3");
  check_refused(space.run("eval a --val-split 0.5"), "which had --val-split 0.25");

  std::vector<std::string> lines = split(read_file(space / "t.csv"), '\n');
  std::sort(lines.begin() + 1, lines.end());
  space.write("t.csv", fmt::format("{}\n", fmt::join(lines, "\n")));
  for (const char* words :
       {"a", "a --data t.csv --val-split 0.25", "--model net.toml --init a/model.safetensors"}) {
    check_refused(space.run(std::string("eval ") + words), "has changed");
  }

  space.output(two_steps + "--data t.csv --out all");
  check_refused(space.run("eval all --val-split 0.25"), "which had no --val-split");
}

TEST_CASE("eval sees an edit in a part of a large file that the fingerprint does not sample") {
  const Session space;
  // Past its header, the file is a hole, which takes no room on the disk.
  constexpr std::int64_t rows = 4400;
  constexpr std::int64_t width = 65536;
  const std::string header =
      fmt::format("{{'descr': '|u1', 'fortran_order': False, 'shape': ({}, {}), }}", rows, width);
  space.write("big.npy", fmt::format("\x93NUMPY\1{0}{1}{0}{2:117}\n", '\0', char{118}, header));
  fs::resize_file(space / "big.npy", 128 + rows * width);
  Tensor labels(DType::i32, {rows});
  for (int row = 0; row < rows; ++row) labels.values<std::int32_t>()[row] = row % 2;
  io::NpyWriter writer(space / "labels.npy", DType::i32, {rows});
  writer.append(labels.view());
  writer.commit();

  space.write("linear.toml", "family = 'mlp'\nhidden = [2]\n");
  space.output(
      "--model linear.toml --data big.npy --labels labels.npy --val-split 0.001 --steps 1 "
      "--batch-size 2 --out a");
  fs::last_write_time(space / "big.npy", fs::last_write_time(space / "x.npy"));
  CHECK(space.eval("a")["examples"] == 4);
  std::fstream(space / "big.npy", std::ios::in | std::ios::out).seekp(rows * width / 2).put('\1');
  check_refused(space.run("eval a"), "has changed");
}

}  // namespace
}  // namespace lockstep::test
