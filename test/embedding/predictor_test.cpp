#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include <lockstep/lockstep.hpp>

#include "data/allocations.hpp"
#include "runtime/build_id.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::test {
namespace {

void on_one_rank(const std::function<void(Strategy&)>& body) {
  run_on_threads(1, [&](Communicator& communicator) {
    Strategy strategy(communicator, {.device = DeviceKind::cpu, .threads = 1, .log = nullptr});
    body(strategy);
  });
}

Model regressor(const Shape& input, std::int64_t outputs) {
  return Model([=](Graph& g) {
    const Value hidden = nn::relu(nn::linear("fc1", nn::flatten(g.input("x", input)), 8));
    const Value y = nn::linear("fc2", nn::dropout("drop", hidden, 0.25F), outputs);
    g.output("y", y);
    g.minimize(nn::mse(y, g.input("truth", {outputs})));
  });
}

Tensor noise(const Shape& shape) {
  Tensor tensor(DType::f32, shape);
  nn::init::normal(1)(tensor.values<float>(), Random(0, Purpose::named("noise")));
  return tensor;
}

data::Dataset labelled(const Tensor& inputs) {
  return data::from_tensors(inputs, noise({inputs.shape()[0], 2}),
                            {.targets = data::Targets::values});
}

/// Trains into a folder, and returns what a job's predictor makes of `questions`.
std::vector<float> train_and_predict(const Model& model, const data::Dataset& training,
                                     const std::filesystem::path& run,
                                     const data::Dataset& questions) {
  std::vector<float> answers;
  on_one_rank([&](Strategy& strategy) {
    Trainer(strategy, model, optim::AdamW{}).fit(training, {.steps = 2, .out = run});
    Predictor(strategy, model, {.weights = run / "model.safetensors"})
        .predict(questions, 256, [&](const TensorMap& outputs) {
          for (const float value : outputs.at("y").values<float>()) answers.push_back(value);
        });
  });
  return answers;
}

std::int64_t allocations_in(const std::function<void()>& work) {
  const std::int64_t before = allocations();
  work();
  return allocations() - before;
}

TEST_CASE(
    "a run of fit keeps its table's encoding, and its predictor answers in the table's units") {
  const TempDir folder;
  std::string table = "depth,zone,heat,flow\n";
  for (int row = 0; row < 20; ++row) {
    table += std::to_string(1000 + 30 * row) + (row % 2 == 0 ? ",7," : ",1000000,") +
             std::to_string(300 + row) + ',' + std::to_string(-row * row) + '\n';
  }
  const data::Dataset training =
      data::open(folder.write("in.csv", table),
                 {.targets = data::Targets::values,
                  .table = {.label_columns = {"heat", "flow"}, .category_columns = {"zone"}}});
  const data::Dataset questions =
      data::open(folder.write("new.csv", "depth,zone\n1100.5,7\n,1000000\n900,8\n"),
                 {.labelled = false, .like = training->encoding()});
  const Model model = regressor({3}, 2);
  std::vector<float> expected = train_and_predict(model, training, folder / "run", questions);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const data::Target target = training->encoding().targets[i % 2];
    expected[i] = static_cast<float>(target.offset + target.scale * expected[i]);
  }

  LocalPredictor predictor(model, folder / "run");
  CHECK(predictor.input_width() == 2);
  CHECK(predictor.encoding().targets.at(1).name == "flow");
  std::vector<float> rows{1100.5, 7, NAN, 1e6, 900, 8};
  std::vector<std::string_view> cells{"1100.5", "7.0", "NA", "1000000", "9e2", "8"};
  std::vector<float> results(6);
  predictor.predict(rows, results);
  CHECK(results == expected);
  CHECK(allocations_in([&] { predictor.predict(rows, results); }) == 0);
  results.assign(6, 0);
  CHECK(allocations_in([&] { predictor.predict(cells, results); }) == 0);
  CHECK(results == expected);
  std::vector<double> precise(6);
  predictor.predict(std::vector<double>(rows.begin(), rows.end()), precise);
  CHECK(std::vector<float>(precise.begin(), precise.end()) == expected);

  cells[4] = "deep";
  CHECK_THROWS_WITH(predictor.predict(cells, results),
                    mentions("example 2") && mentions("\"depth\" has \"deep\""));
  rows[0] = INFINITY;
  CHECK_THROWS_WITH(predictor.predict(rows, results), mentions("example 0") && mentions("inf"));
  CHECK_THROWS_WITH(predictor.predict(std::span(rows).first(5), results), mentions("rows of 2"));
  CHECK_THROWS_WITH(predictor.predict(std::span(rows).first(4), results), mentions("room for 6"));
  CHECK_THROWS_WITH(LocalPredictor(regressor({4}, 2), folder / "run"), mentions("takes [4]"));
  CHECK_THROWS_WITH(LocalPredictor(regressor({3}, 5), folder / "run"), mentions("2 targets"));
  CHECK_THROWS_WITH(LocalPredictor(model, folder.path()), mentions("no finished run"));
  folder.write("run/encoding.json", "{");
  CHECK_THROWS_WITH(LocalPredictor(model, folder / "run"), mentions("encoding.json"));
}

TEST_CASE("a run of fit keeps its transforms, and its predictor takes pixels of any size") {
  const TempDir folder;
  const auto pixels = [](const Shape& shape) {
    Tensor tensor(DType::u8, shape);
    for (std::uint8_t next = 0; std::uint8_t & value : tensor.values<std::uint8_t>())
      value = next += 37;
    return tensor;
  };
  const data::Transforms transforms("random-resized-crop:6,flip,normalize:imagenet");
  const Tensor photos = pixels({5, 11, 14, 3});
  const Model model = regressor({3, 6, 6}, 2);
  const std::vector<float> expected = train_and_predict(
      model, data::transform(labelled(pixels({8, 3, 9, 9})), transforms), folder / "run",
      data::transform(labelled(photos), transforms.for_evaluation()));

  LocalPredictor predictor(model, folder / "run");
  std::vector<float> results(10);
  predictor.predict(photos.view(), results);
  CHECK(results == expected);
  CHECK(allocations_in([&] { predictor.predict(photos.view(), results); }) == 0);
  CHECK_THROWS_AS(predictor.predict(pixels({5, 2, 9, 9}).view(), results), InputError);
  const std::vector<std::span<const std::byte>> no_files(5, photos.bytes());
  CHECK_THROWS_WITH(predictor.predict(no_files, results), mentions("example 0"));
}

TEST_CASE("a row holds all inputs and a result all outputs, in any thread and micro-batch") {
  const Model model([](Graph& g) {
    const Value x = g.input("x", {2});
    const Value kind = nn::embedding("table", g.input("kind", {1}, DType::i32), {3, 1});
    g.output("sum", nn::linear("fc", x, 1, {.bias = false}));
    g.output("entry", kind);
  });
  const auto weights = [](float scale) {
    return TensorMap{{"fc.weight", Tensor({1, 2}, std::vector{scale, scale})},
                     {"table.weight", Tensor({3, 1}, std::vector{10.F, 20.F, 30.F})}};
  };
  const std::vector<float> rows{1, 2, 0, 3, 4, 2, 5, 6, 1};
  std::vector results(3, std::vector<float>(6));
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 3; ++i) {
      threads.emplace_back([&, i] {
        LocalPredictor(model, weights(1), {}, {.micro_batch = i + 1}).predict(rows, results[i]);
      });
    }
  }
  for (const auto& one : results) CHECK(one == std::vector<float>{3, 10, 7, 30, 11, 20});

  LocalPredictor predictor(model, weights(1), {}, {.micro_batch = 2});
  predictor.predict(rows, results[0]);
  CHECK_THROWS_WITH(predictor.load(weights(NAN)), mentions("NaN"));
  CHECK_THROWS_WITH(predictor.predict(rows, results[0]), mentions("refused"));
  predictor.load(weights(2));
  CHECK(allocations_in([&] { predictor.predict(rows, results[0]); }) == 0);
  CHECK(results[0] == std::vector<float>{6, 10, 14, 30, 22, 20});
  predictor.predict(std::span<const float>(), {});
  CHECK_THROWS_WITH(predictor.predict(TensorView{DType::f32, {3, 3}}, results[0]),
                    mentions("null"));
  CHECK_THROWS_WITH(predictor.predict(std::vector<float>{1, 2, 0, 1, 2, 0, 1, 2, 3}, results[0]),
                    mentions("example 2 has 3"));
  CHECK_THROWS_WITH(
      predictor.predict(std::vector<float>{1, NAN, 0}, std::span(results[0]).first(2)),
      mentions("example 0"));
}

TEST_CASE("a local predictor's errors name its own options") {
  CHECK_THROWS_WITH(
      LocalPredictor(regressor({3}, 2), TensorMap(), {}, {.precision = Precision::tf32}),
      mentions("`LocalOptions::precision = Precision::fp32`") && !mentions("Strategy"));
}

TEST_CASE("a job's predictor takes a batch without ids, as a trainer does") {
  const TempDir folder;
  const Model model = regressor({4}, 2);
  const Tensor x = noise({3, 4});
  const std::vector<float> expected =
      train_and_predict(model, labelled(x), folder / "run", labelled(x));
  on_one_rank([&](Strategy& strategy) {
    Predictor predictor(strategy, model, {.weights = folder / "run/model.safetensors"});
    CHECK(predictor.predict({{x.view()}}).at("y") == Tensor({3, 2}, expected));
    CHECK_THROWS_WITH(predictor.predict({{TensorView{DType::f32, {3, 4}}}}), mentions("is null"));
  });
}

TEST_CASE("a call of fit reads an endless data set from its start, in an epoch of its own") {
  std::vector<data::ExampleKey> keys;
  const data::Dataset stream = data::from_function(
      data::Source::endless, {{"x", DType::f32, {4}}, {"truth", DType::f32, {2}}},
      [&](const data::ExampleKey& key, data::Example example) {
        keys.push_back(key);
        for (const int index : {0, 1}) std::ranges::fill(example.field<float>(index), 1);
      });
  on_one_rank([&](Strategy& strategy) {
    Trainer trainer(strategy, regressor({4}, 2), optim::AdamW{});
    for (int call = 0; call < 2; ++call) trainer.fit(stream, {.steps = 1, .batch_size = 1});
  });
  REQUIRE(keys.size() == 2);
  CHECK((keys[1].id == 0 && keys[1].epoch == keys[0].epoch + 1));
}

TEST_CASE("calls of fit go on where the last one ended, in their shuffle and dropout too") {
  const TempDir folder;
  const data::Dataset examples = labelled(noise({24, 4}));
  const auto after = [&](const std::vector<FitOptions>& calls) {
    TensorMap state;
    on_one_rank([&](Strategy& strategy) {
      Trainer trainer(strategy, regressor({4}, 2), optim::AdamW{});
      for (FitOptions options : calls) {
        options.batch_size = 8;
        const FitResult result = trainer.fit(examples, options);
        if (!result.stopped() && result.steps != 3 * options.epochs) throw Error("a wrong length");
      }
      state = trainer.state();
    });
    return state;
  };
  const TensorMap at_once = after({{.epochs = 4}});
  CHECK(after({{.epochs = 1}, {.epochs = 2}, {.epochs = 1}}) == at_once);

  // The program is stopped in its second call, and launched again.
  const FitOptions first{.epochs = 1, .out = folder / "first"};
  FitOptions second{.epochs = 2, .out = folder / "second", .stop_at_step = 4};
  CHECK(after({first, second}) != at_once);
  CHECK(after({first, second, {.epochs = 1}}) == at_once);
}

TEST_CASE("the normal initializer gives the generator's normal numbers") {
  const Tensor values = noise({100'001});
  const Random random(0, Purpose::named("noise"));
  float error = 0;
  for (std::int64_t i = 0; const float value : values.values<float>()) {
    error = std::max(error, std::abs(value - random.normal(i++)));
  }
  CHECK(error < 4e-6);
}

TEST_CASE("a build has an id") {
  CHECK(build_id() == build_id());
  CHECK(build_id().find_first_not_of('0') != std::string::npos);
}

}  // namespace
}  // namespace lockstep::test
