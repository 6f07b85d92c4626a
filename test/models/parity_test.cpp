// Three SGD steps against PyTorch in float64. fixtures/make_fixtures.py defines the numbers here.
#include <array>

#include <lockstep/lockstep.hpp>

#include "models/twins.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::test {
namespace {

constexpr std::array batch_sizes{11, 11, 2};

struct Case {
  std::string name;
  Model model;
  Shape example;
  std::int64_t classes;
  /// The labels' shape, if they are a field. Without classes, they are numbers.
  Shape field = {};
  /// The length of a second input, if there is one.
  std::int64_t vector = 0;
};

/// This rank's rows of a global batch.
std::vector<TensorView> rows_of(const std::vector<Tensor>& fields, Range rows) {
  std::vector<TensorView> views;
  for (const Tensor& all : fields) {
    const std::size_t each = all.bytes().size() / all.shape()[0];
    views.push_back(
        {all.dtype(), all.shape().with(0, rows.size()), all.bytes().data() + rows.begin * each});
  }
  return views;
}

/// The inputs and labels of one step, over all ranks.
std::vector<Tensor> batch_of(const Case& test, std::size_t step) {
  const auto draw = [&](const std::string& kind, const Shape& example, std::int64_t classes) {
    const std::string name = kind + " " + std::to_string(step);
    const Shape shape = example.prepend(batch_sizes.at(step));
    return classes > 0 ? noise_tensor<std::int32_t>(name, shape, static_cast<double>(classes))
                       : noise_tensor<float>(name, shape, 1);
  };
  const bool takes_tokens = test.example.rank() == 1;
  std::vector<Tensor> fields;
  fields.push_back(draw("input", test.example, takes_tokens ? test.classes : 0));
  if (test.vector > 0) fields.push_back(draw("vector", {test.vector}, 0));
  fields.push_back(draw("label", takes_tokens ? test.example : test.field, test.classes));
  return fields;
}

Tensor sketch_of_logits(const Case& test, Strategy& strategy,
                        const std::filesystem::path& weights) {
  const std::vector<Tensor> fields = batch_of(test, 0);
  const std::vector<std::int64_t> ids(batch_sizes[0]);
  Predictor predictor(strategy, test.model, {.weights = weights, .micro_batch = 4});
  const Tensor logits = predictor.predict({rows_of(fields, {0, batch_sizes[0]}), ids}).at("logits");
  return sketch_of_change(logits, {DType::f32, logits.shape()});
}

TensorMap train(const Case& test, Strategy& strategy, const std::filesystem::path& init) {
  const optim::Sgd sgd{.lr = 0.01, .momentum = 0.9, .weight_decay = 0.01};
  TensorMap start = Trainer(strategy, test.model, sgd).variables();
  for (auto& [name, value] : start) value = start_value(name, value.shape());
  if (strategy.rank() == 0) io::write_safetensors(init, start);
  Trainer trainer(strategy, test.model, sgd, {.init = init});

  TensorMap results{{"logits before/all", sketch_of_logits(test, strategy, init)}};
  std::vector<float> losses;
  for (std::size_t step = 0; step < batch_sizes.size(); ++step) {
    const std::vector<Tensor> fields = batch_of(test, step);
    const Range mine = share_of(batch_sizes.at(step), strategy.rank(), strategy.ranks());
    const std::vector<std::int64_t> ids(mine.size());
    const StepResult result = trainer.step({rows_of(fields, mine), ids});
    losses.push_back(static_cast<float>(result.loss));
    if (strategy.rank() != 0 || step == 1) continue;
    for (const auto& [name, value] : trainer.variables()) {
      const bool is_buffer = name.find("running") != name.npos || name.ends_with("tracked");
      results[(is_buffer ? "buffers " : "change ") + std::to_string(step + 1) + "/" + name] =
          sketch_of_change(value, start.at(name));
    }
  }
  trainer.check_replicas();
  trainer.save(init);
  results["logits after/all"] = sketch_of_logits(test, strategy, init);
  results["losses/all"] = Tensor({std::ssize(losses)}, losses);
  return results;
}

void check_parity(const Case& test, int ranks) {
  const TempDir folder;
  TensorMap ours;
  run_on_threads(ranks, [&](Communicator& communicator) {
    Strategy strategy(communicator, {.device = DeviceKind::cpu, .threads = 1});
    TensorMap results = train(test, strategy, folder / "init.safetensors");
    if (strategy.rank() == 0) ours = std::move(results);
  });
  CAPTURE(ranks);
  check_against_twin(ours, test.name, 2e-3);
}

Model from_file(const std::string& name, const models::Task& task) {
  return models::Architecture::read(EXAMPLES "/" + name + ".toml").model(task);
}

}  // namespace

TEST_CASE("mlp trains as in PyTorch") {
  check_parity({"mlp", models::mlp(), {1, 28, 28}, 10}, GENERATE(1, 3));
}

TEST_CASE("cnn trains as in PyTorch") {
  check_parity({"cnn", models::cnn(), {1, 28, 28}, 10}, GENERATE(1, 3));
}

TEST_CASE("resnet20 trains as in PyTorch, with uneven and empty ranks too") {
  check_parity({"resnet20", models::resnet(models::resnet20_size()), {1, 28, 28}, 10},
               GENERATE(1, 3));
}

TEST_CASE("the blocks and stem of resnet18 and resnet50 train as in PyTorch") {
  const models::ClassifierOptions options{{3, 45, 38}, 7};
  check_parity(
      {"basic", models::resnet({{2, 2}, {16, 32}, false, true}, options), options.input, 7}, 2);
  check_parity(
      {"bottleneck", models::resnet({{2, 2}, {8, 16}, true, true}, options), options.input, 7}, 2);
}

TEST_CASE("gpt-nano trains as in PyTorch") {
  check_parity({"gpt-nano", models::gpt(), {64}, 256}, GENERATE(1, 3));
}

TEST_CASE("the U-Net of a model file trains as in PyTorch") {
  const Shape image{2, 8, 12};
  const Shape field{8, 12};
  check_parity({"unet", from_file("unet", {image, 3, {}, {.label_shape = field}}), image, 3, field},
               3);
}

TEST_CASE("the Llama of a model file trains as in PyTorch") {
  check_parity({"llama", from_file("llama", {Shape{12}, 50}), {12}, 50}, 3);
}

TEST_CASE("the LSTM of a model file trains as in PyTorch") {
  check_parity({"lstm", from_file("lstm", {Shape{7, 5}, 4}), {7, 5}, 4}, 3);
}

TEST_CASE("a model file with two inputs trains as in PyTorch") {
  const Shape state{2, 6, 5};
  const models::Task task{.classes = 2,
                          .objective = {.loss = models::Loss::mse, .label_shape = state},
                          .inputs = {{"state", state}, {"parameters", {3}}}};
  check_parity({"surrogate", from_file("surrogate", task), state, 0, state, 3}, 3);
}

}  // namespace lockstep::test
