// Each kind of model from training to use, as tiny members of the families.
#include <algorithm>
#include <array>
#include <cmath>

#include <fmt/core.h>

#include <lockstep/data/datasets.hpp>
#include <lockstep/data/sheet.hpp>
#include <lockstep/io/arrays.hpp>
#include <lockstep/io/safetensors.hpp>

#include "app/checks.hpp"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;
using Texts = std::vector<std::string>;

const std::string resnet = " --model resnet.toml --batch-size 16" + files;
const std::string gpt = " --model gpt.toml --data song.txt --val-split 0.1 ";
const std::string verse = "the tide comes in, the tide goes out\n";

/// Also has two model files, a text, and in tokens/ a tokenizer that knows "th" and "the".
class Studio : public Workspace {
 public:
  Studio() {
    write("resnet.toml", "family = 'resnet20'\ndepths = [1, 1]\nwidths = [4, 8]\n");
    write("gpt.toml", "family = 'gpt-nano'\nlayers = 1\nheads = 2\nwidth = 32\ncontext = 16\n");
    std::string song;
    for (int line = 0; line < 40; ++line) song += verse;
    write("song.txt", song);

    std::string vocab = R"({"th": 256, "the": 257)";
    for (int byte = 0, spare = 256; byte < 256; ++byte) {
      const bool visible = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
      vocab += fmt::format(R"(, "\u{:04x}": {})", visible ? byte : spare++, byte);
    }
    fs::create_directory(path() / "tokens");
    write("tokens/vocab.json", vocab + "}");
    write("tokens/merges.txt", "#version: 0.2\nt h\nth e\n");
  }

  /// The stdout of a command that must succeed.
  std::string output(int ranks, const std::string& line) const {
    const ProcessResult result = train(ranks, line);
    require_success(result);
    return result.out;
  }

  TensorMap weights(const std::string& run) const {
    return io::read_safetensors(path() / run / "model.safetensors");
  }

  std::vector<float> floats(const std::string& name) const {
    const Tensor tensor = io::read_npy(path() / name);
    return {tensor.values<float>().begin(), tensor.values<float>().end()};
  }
};

void check_reproduces(const Json& summary, const std::string& output) {
  const Json metrics = Json::parse(output);
  CHECK(metrics.size() >= 3);
  for (const auto& item : metrics.items()) {
    if (item.value().is_object()) continue;
    CHECK(item.value().get<double>() == Approx(summary.at("val_" + item.key()).get<double>()));
  }
}

TEST_CASE("a ResNet's run evaluates and predicts on any ranks, once moved and on its own") {
  const Studio space;
  const Json summary =
      train(space, 2, resnet + validation + "--epochs 20 --label-smoothing 0.1", "a");
  CHECK(summary["val_accuracy"] > 0.9);
  fs::rename(space / "a", space / "run");
  fs::remove(space / "resnet.toml");
  fs::remove(space / "x.npy");
  check_reproduces(summary, space.output(3, "eval run"));

  space.output(1, "predict run --data val/x.npy --to one.npy");
  space.output(3, "predict run --data val/x.npy --labels val/y.npy --to three.npy --batch-size 4");
  CHECK(io::read_npy(space / "three.npy").shape() == Shape{13, 4});
  const std::vector<float> logits = space.floats("one.npy");
  CHECK_THAT(space.floats("three.npy"), Catch::Matchers::Approx(logits).margin(1e-4));

  space.output(
      3, "predict --model run/model.toml --init run/model.safetensors --data val/x.npy --to a.csv");
  const std::vector<std::string> rows = split(read_file(space / "a.csv"), '\n');
  REQUIRE(rows.size() == 14);
  CHECK(rows[0] == "class,probability,probability_0,probability_1,probability_2,probability_3");
  for (std::size_t example = 0; example < 13; ++example) {
    const auto own = std::span(logits).subspan(4 * example, 4);
    const auto best = std::ranges::max_element(own);
    double sum = 0;
    for (const float logit : own) sum += std::exp(logit);
    const std::vector<std::string> cells = split(rows[example + 1], ',');
    CHECK(std::stoi(cells.at(0)) == best - own.begin());
    CHECK(std::stod(cells.at(1)) == Approx(std::exp(*best) / sum).margin(1e-4));
  }
}

TEST_CASE(
    "fine-tuning starts a new head and leaves frozen layers alone, and its config repeats it") {
  const Studio space;
  train(space, 1, resnet + "--steps 2 --optimizer lars", "a");
  const std::string out = space.output(
      2, resnet + validation + "--init a/model.safetensors --classes 6 --steps 3 --freeze conv1 " +
             "--freeze 'layer1.*' --micro-batch 4 --optimizer lamb --scale-lr 8 --out b");
  CHECK_THAT(out, mentions("a new head starts") && mentions("batch norm is local") &&
                      mentions("scaled from 0.01 at a batch of 8 to 0.02 at 16") &&
                      mentions("val_top5"));
  const TensorMap before = space.weights("a");
  const TensorMap after = space.weights("b");
  CHECK(after.at("fc.weight").shape() == Shape{6, 8});
  for (const auto& [name, tensor] : after) {
    CAPTURE(name);
    if (!name.ends_with("weight")) continue;
    CHECK((tensor == before.at(name)) == (name.starts_with("conv1") || name.starts_with("layer1")));
  }
  fs::remove(space / "resnet.toml");
  train(space, 2, "--config b/config.toml", "c");
  CHECK(same_model(space / "b", space / "c"));
}

TEST_CASE("mse and bce learn numbers, and predict writes them") {
  const Studio space;
  std::vector<float> targets;
  for (int example = 0; example < 47; ++example) {
    targets.insert(targets.end(), {example % 2 == 0 ? 1.0F : 0.0F, example % 4 < 2 ? 1.0F : 0.0F});
  }
  io::NpyWriter writer(space / "t.npy", DType::f32, {47, 2});
  writer.append({DType::f32, {47, 2}, targets.data()});
  writer.commit();

  for (const std::string loss : {"mse", "bce"}) {
    CAPTURE(loss);
    const Json summary = train(space, 2,
                               "--model mlp --data x.npy --labels t.npy --val-split 0.2 "
                               "--batch-size 8 --epochs 20 --loss " +
                                   loss,
                               loss);
    CHECK((loss == "mse" ? summary.at("val_mae") < 0.2 : summary.at("val_accuracy") == 1));
    check_reproduces(summary, space.output(1, "eval " + loss));
    space.output(2, "predict --data x.npy --to out.csv " + loss);
    const std::vector<std::string> rows = split(read_file(space / "out.csv"), '\n');
    CHECK(rows.at(0) == (loss == "mse" ? "value_0,value_1" : "probability_0,probability_1"));
    for (std::size_t index = 0; index < targets.size(); ++index) {
      const double cell = std::stod(split(rows.at(index / 2 + 1), ',').at(index % 2));
      CHECK(cell == Approx(targets[index]).margin(0.45));
    }
  }
}

/// Flats whose price follows from their area, and whose kind from their city.
void write_flats(const Studio& space) {
  std::array<std::string, 2> parts{"id,area,city,kind,price\n", "price;KIND;city;area;id\r\n"};
  const std::array kinds{"=let", "-5", "\"a,b\""};
  for (int row = 0; row < 90; ++row) {
    const int area = 30 + row * 7 % 90;
    parts[row % 2] += fmt::format(fmt::runtime(row % 2 == 0 ? "f{0},{1}.5,city{2},{3},{4}\n"
                                                            : "{4};{3};city{2};{1},5;f{0}\r\n"),
                                  row, area, row % 3, kinds[row % 3], -1000 * area);
  }
  space.write("part,0.csv", parts[0]);
  space.write("part,1.csv", parts[1]);
  space.write("new.csv",
              "City,id,price,area\ncity0,@a,-1,40\ncity1,b,-2,100\ncity2,+c,-3,\ncity9,d,-4,70\n");
}

TEST_CASE("tables train, and a run answers a raw table with names or in the labels' units") {
  const Studio space;
  write_flats(space);
  const std::string flats = "--data part,*.csv --val-split 0.2 --batch-size 8 --epochs 20 ";
  const Json classes = train(space, 2, flats + "--label-key kind --drop-columns id,price", "a");
  CHECK(classes.at("val_accuracy") == 1);
  check_reproduces(classes, space.output(3, "eval a"));
  train(space, 2, "--config a/config.toml", "again");
  CHECK(same_model(space / "a", space / "again"));
  const Json values =
      train(space, 1, flats + "--loss mse --label-key price --drop-columns 0,kind", "b");
  check_reproduces(values, space.output(2, "eval b"));
  space.write("part,0.csv", "");
  check_refused(space.train(1, "eval b"), "has changed");
  fs::remove(space / "part,0.csv");

  const ProcessResult asked =
      space.train(3, "predict a --data new.csv --keep-columns id,price --to a.csv");
  require_success(asked);
  CHECK_THAT(asked.err, mentions("1 in \"area\"") && mentions("such as \"city9\""));
  const Texts names = split(read_file(space / "a.csv"), '\n');
  REQUIRE(names.size() == 5);
  CHECK(names[0] ==
        "id,price,class,probability,probability_-5,probability_=let,\"probability_a,b\"");
  CHECK(names[1].starts_with("'@a,-1,'=let,"));
  CHECK(names[2].starts_with("b,-2,-5,"));
  CHECK(names[3].starts_with("'+c,-3,\"a,b\","));

  space.output(1, "predict b --data new.csv --keep-columns price --to b.csv");
  const Texts prices = split(read_file(space / "b.csv"), '\n');
  CHECK(prices.at(0) == "price,predicted_price");
  CHECK(std::stod(split(prices.at(1), ',').at(1)) == Approx(-39'500).margin(3000));
  CHECK(std::stod(split(prices.at(2), ',').at(1)) == Approx(-99'500).margin(3000));
  check_refused(space.train(1, "predict b --data 'n*.csv' --to new.csv"), "would overwrite");
  fs::copy(space / "a/model.safetensors", space / "alone.safetensors");
  check_refused(space.train(1, "eval --model mlp --init alone.safetensors --data new.csv"),
                "run's folder");
}

TEST_CASE("pixels in a table train to the weights of other formats, and bad rows can be skipped") {
  const Studio space;
  const Tensor pixels = io::read_npy(space / "x.npy");
  std::string table;
  for (std::size_t index = 0; index < pixels.bytes().size(); ++index) {
    table += fmt::format("{},", std::to_integer<int>(pixels.bytes()[index]));
    if (index % 64 == 63) table += fmt::format("{}\n", index / 64 % 4);
  }
  space.write("x.csv", table);
  const std::string common =
      " --model resnet.toml --batch-size 16 --epochs 1 --augment flip,normalize:0.5:0.25";
  const std::string rows =
      common + " --label-key -1 --scale pixels --input-shape 1,8,8 --data x.csv";
  const Json summary = train(space, 2, common + files + "--val-split 0.2", "arrays");
  train(space, 2, rows + " --val-split 0.2", "rows");
  CHECK(same_model(space / "arrays", space / "rows"));
  // The held-out share was normalized and not flipped, and the run remembers that.
  check_reproduces(summary, space.output(1, "eval rows"));

  space.write("x.csv", table + "1,2\n");
  check_refused(space.train(2, rows), "x.csv, line 48: expected 65 cells");
  CHECK(train(space, 2, rows + " --skip-bad 1", "skipped").at("examples_seen") == 47);
}

TEST_CASE("a folder of images trains, and predict names each file and its class") {
  const Studio space;
  for (const std::string folder : {"train/dark", "train/light", "new"}) {
    fs::create_directories(space / folder);
  }
  const auto write_image = [&](const std::string& name, float level) {
    Tensor pixels(DType::f32, {1, 3, 8, 8});
    std::ranges::fill(pixels.values<float>(), level);
    const data::Dataset one = data::from_tensors(std::move(pixels), Tensor(DType::i32, {1}));
    data::write_sheet(space / name, *one, std::array{data::ExampleKey{}}, {});
  };
  for (int index = 0; index < 8; ++index) {
    write_image(fmt::format("train/dark/{}.png", index), 0.02F * static_cast<float>(index));
    write_image(fmt::format("train/light/{}.png", index), 1 - 0.02F * static_cast<float>(index));
  }
  write_image("new/a.png", 0.95F);
  write_image("new/b.png", 0.05F);
  const Json summary = train(space, 2,
                             "--model mlp --data train --val-split 0.25 --epochs 60 --augment "
                             "random-resized-crop:6,flip,normalize:imagenet",
                             "run");
  check_reproduces(summary, space.output(1, "eval run"));
  space.output(3, "predict run --data new --to out.csv");
  CHECK_THAT(
      read_file(space / "out.csv"),
      mentions("file,class,probability,probability_dark,probability_light\nnew/a.png,light,") &&
          mentions("\nnew/b.png,dark,"));
}

TEST_CASE("a language model learns a text and continues it, the same on any ranks") {
  const Studio space;
  const bool merges = GENERATE(false, true);
  const Json summary =
      train(space, 2, gpt + "--steps 200 --lr 0.01" + (merges ? " --tokenizer tokens" : ""), "run");
  CHECK(summary.at("val_perplexity") < 1.5);
  CHECK(space.weights("run").at("wte.weight").shape()[0] == (merges ? 258 : 256));
  fs::remove_all(space / "tokens");
  fs::remove(space / "gpt.toml");
  check_reproduces(summary, space.output(3, "eval run"));

  // The first prompt is longer than the context, and the second leaves most of it unused.
  const std::string greedy = " --temperature 0 --length 5 --prompt ";
  CHECK(space.output(1, "generate run" + greedy + "'" + verse + "the tide com'") ==
        verse + "the tide comes in\n");
  CHECK(space.output(1, "generate --model run/model.toml --init run/model.safetensors" + greedy +
                            "'tide go'") == "tide goes ou\n");
  const std::string hot = "generate run --prompt '' --temperature 3 --top-k 20 --length 40 --seed ";
  const std::string text = space.output(1, hot + "1");
  CHECK(text.size() > 40);
  CHECK(space.output(3, hot + "1") == text);
  CHECK(space.output(1, hot + "2") != text);
}

TEST_CASE("what cannot be trained or used is refused with its remedy") {
  const Studio space;
  train(space, 1, resnet + "--steps 1", "run");
  fs::copy(space / "run", space / "unfinished");
  fs::remove(space / "unfinished/summary.json");
  const std::string inputs = read_file(space / "x.npy");
  for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
           {resnet + "--batch-norm sync --micro-batch 2", "Use --batch-norm local"},
           {"--model gpt.toml --classes 200000 --data synthetic --batch-size 1000000",
            "--micro-batch "},
           {"--model resnet.toml --data song.txt", "no language model"},
           {"--model gpt.toml" + files, "is no text"},
           {"--model gpt2 --data song.txt", "Download its tokenizer.json"},
           {"eval absent", "not a run's folder"},
           {"eval unfinished", "has not finished"},
           {"eval run", "no validation set"},
           {"eval run --model mlp", "does not go with"},
           {"eval --model mlp" + files, "--model with --init"},
           {"predict run --data x.npy --to val/../x.npy", "would overwrite"},
           {"predict run --data x.npy --to out.txt", "FILE.csv"},
           {"predict run --data x.npy --to absent/out.csv", "absent"},
           {"generate run", "no language model"}}) {
    CAPTURE(line);
    check_refused(space.train(2, line), cause);
  }
  CHECK(read_file(space / "x.npy") == inputs);
  CHECK_FALSE(fs::exists(space / "runs"));
}

}  // namespace
}  // namespace lockstep::test
