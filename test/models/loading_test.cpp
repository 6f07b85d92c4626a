// What TrainerOptions::init takes, and what it refuses.
#include <regex>

#include <lockstep/lockstep.hpp>
#include <lockstep/train/trainer.hpp>

#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::test {
namespace {

Model resnet(std::int64_t classes = 4, std::int64_t depth = 1) {
  return models::resnet({{depth, 1}, {4, 8}}, {{2, 6, 6}, classes});
}

Model gpt(std::int64_t layers = 1) {
  return models::gpt({.vocabulary = 16, .context = 4, .width = 8, .heads = 2, .layers = layers});
}

struct Start {
  TensorMap variables;
  std::string printed;
};

Start start(const Model& model, const TrainerOptions& options) {
  const TempDir folder;
  Start result;
  run_on_threads(1, [&](Communicator& communicator) {
    const std::unique_ptr<std::FILE, int (*)(std::FILE*)> log(
        std::fopen((folder / "log").c_str(), "w"), std::fclose);
    Strategy strategy(communicator, {.device = DeviceKind::cpu, .threads = 1, .log = log.get()});
    result.variables = Trainer(strategy, model, optim::Sgd{}, options).variables();
  });
  result.printed = read_file(folder / "log");
  return result;
}

Start start_from(const TensorMap& file, const Model& model, TrainerOptions options = {}) {
  const TempDir folder;
  io::write_safetensors(folder / "model.safetensors", file);
  options.init = folder.path();
  return start(model, options);
}

/// Not those that a model starts with by default.
TensorMap weights_of(const Model& model) {
  return start(model, {.seed = 7}).variables;
}

TensorMap renamed(const TensorMap& tensors, const std::string& pattern, const std::string& by) {
  const std::regex from(pattern);
  TensorMap result;
  for (const auto& [name, value] : tensors) result[std::regex_replace(name, from, by)] = value;
  return result;
}

TEST_CASE("weights of a deeper or a shallower model are refused with both depths") {
  CHECK_THROWS_WITH(
      start_from(weights_of(resnet(4, 3)), resnet(4, 2)),
      mentions("no use for layer1.2.") && mentions("3 blocks in layer1, and the model has 2"));
  CHECK_THROWS_WITH(start_from(weights_of(gpt(2)), gpt(1)),
                    mentions("2 blocks in h, and the model has 1"));
  CHECK_THROWS_WITH(start_from(renamed(weights_of(gpt(1)), "^.", "transformer.$&"), gpt(2)),
                    mentions("lacks h.1.") && mentions("1 block in h, and the model has 2"));
}

TEST_CASE("known buffers and a tied copy pass in silence, and any other tensor is refused") {
  const TensorMap weights = weights_of(gpt());
  TensorMap file = renamed(weights, "^.", "transformer.$&");
  file["transformer.h.0.attn.bias"] = Tensor(DType::u8, {1, 1, 4, 4});
  file["transformer.h.0.attn.masked_bias"] = Tensor(DType::f32, {});
  file["lm_head.weight"] = weights.at("wte.weight");
  const Start loaded = start_from(file, gpt());
  CHECK(loaded.variables == weights);
  CHECK(loaded.printed.empty());

  TensorMap only_head = file;
  only_head.erase("transformer.wte.weight");
  CHECK(start_from(only_head, gpt()).variables == weights);

  TensorMap untied = file;
  untied["lm_head.weight"].values<float>()[5] += 1;
  CHECK_THROWS_WITH(start_from(untied, gpt()), mentions("a head of its own, lm_head.weight"));
  file["transformer.h.0.attn.bias"] = Tensor(DType::f32, {8});
  CHECK_THROWS_WITH(start_from(file, gpt()), mentions("no use for transformer.h.0.attn.bias"));
}

TEST_CASE("weights load behind any prefix, but not from a file that has the model twice") {
  const TensorMap weights = weights_of(resnet());
  for (const std::string prefix : {"model.", "module._orig_mod.", "_orig_mod.net.backbone."}) {
    CHECK(start_from(renamed(weights, "^.", prefix + "$&"), resnet()).variables == weights);
  }
  CHECK(start_from(renamed(weights, "^layer1.", "$&_orig_mod."), resnet()).variables == weights);
  CHECK(start_from(renamed(weights, "^[^f]", "body.$&"), resnet()).variables == weights);

  TensorMap twice = renamed(weights, "^.", "model.$&");
  twice.merge(renamed(weights, "^.", "ema.$&"));
  CHECK_THROWS_WITH(start_from(twice, resnet()), mentions("twice, behind \"ema.\" and \"model.\""));
}

TEST_CASE("a ResNet loads under the names that transformers gives it") {
  const TensorMap weights = weights_of(resnet());
  TensorMap file = weights;
  for (const auto& [ours, theirs] : std::vector<std::pair<std::string, std::string>>{
           {"^conv1", "resnet.embedder.embedder.convolution"},
           {"^bn1", "resnet.embedder.embedder.normalization"},
           {"^layer1", "resnet.encoder.stages.0.layers"},
           {"^layer2", "resnet.encoder.stages.1.layers"},
           {"conv1", "layer.0.convolution"},
           {"bn1", "layer.0.normalization"},
           {"conv2", "layer.1.convolution"},
           {"bn2", "layer.1.normalization"},
           {"downsample.0", "shortcut.convolution"},
           {"downsample.1", "shortcut.normalization"},
           {"^fc", "classifier.1"}}) {
    file = renamed(file, ours, theirs);
  }
  REQUIRE(file.contains("resnet.encoder.stages.1.layers.0.layer.1.convolution.weight"));
  CHECK(start_from(file, resnet()).variables == weights);
}

TEST_CASE("a head of another name is replaced, and a head of two layers is refused") {
  TensorMap file = renamed(weights_of(resnet(9)), "^fc", "classifier");
  const Start loaded = start_from(file, resnet());
  CHECK_THAT(loaded.printed, mentions("a new head starts"));
  CHECK(loaded.variables.at("fc.weight") == start(resnet(), {}).variables.at("fc.weight"));
  CHECK(loaded.variables.at("conv1.weight") == file.at("conv1.weight"));
  file["second.weight"] = Tensor(DType::f32, {4, 9});
  CHECK_THROWS_WITH(start_from(file, resnet()), mentions("no use for second.weight"));
}

TEST_CASE("a head's rows go by class, and new classes get fresh ones") {
  const bool inputs_first = GENERATE(false, true);
  const auto model = [=](std::int64_t classes) {
    return Model([=](Graph& graph) {
      const Value x = graph.input("input", {2});
      models::add_objective(
          nn::linear("fc", x, classes, {.inputs_first = inputs_first, .head = true}), {});
    });
  };
  // Class c has the weights 10c + 1 and 10c + 2, and the bias c.
  const TensorMap file{
      {"fc.weight", inputs_first ? Tensor({2, 3}, std::vector<float>{1, 11, 21, 2, 12, 22})
                                 : Tensor({3, 2}, std::vector<float>{1, 2, 11, 12, 21, 22})},
      {"fc.bias", Tensor({3}, std::vector<float>{0, 1, 2})}};
  const auto row = [&](const TensorMap& head, std::size_t index) {
    const auto weight = head.at("fc.weight").values<float>();
    const auto bias = head.at("fc.bias").values<float>();
    return inputs_first ? std::vector{weight[index], weight[bias.size() + index], bias[index]}
                        : std::vector{weight[2 * index], weight[2 * index + 1], bias[index]};
  };
  const TensorMap grown = start_from(file, model(4), {.init_classes = {2, -1, 0, 1}}).variables;
  CHECK(row(grown, 0) == std::vector<float>{21, 22, 2});
  CHECK(row(grown, 1) == row(start(model(4), {}).variables, 1));
  CHECK(row(grown, 2) == std::vector<float>{1, 2, 0});
  CHECK(row(grown, 3) == std::vector<float>{11, 12, 1});
  CHECK(row(start_from(file, model(2), {.init_classes = {2, 1}}).variables, 0) == row(file, 2));
  CHECK(start_from(file, model(3), {.init_classes = {-1, -1, -1}}).variables ==
        start(model(3), {}).variables);
  CHECK_THROWS_WITH(start_from(file, model(2), {.init_classes = {0, 3}}), mentions("init_classes"));
}

TEST_CASE("a frozen head must come whole from the file") {
  const TensorMap file = weights_of(resnet());
  const auto never_learns = mentions("fc.weight is frozen");
  CHECK_THROWS_WITH(start_from(file, resnet(6), {.freeze = {"fc"}}), never_learns);
  CHECK_THROWS_WITH(start_from(file, resnet(), {.init_classes = {0, 1, 2, -1}, .freeze = {"f*"}}),
                    never_learns);
  CHECK_THROWS_WITH(require_trainable_head(resnet(), {"fc"}), never_learns);
  CHECK_NOTHROW(require_trainable_head(resnet(), {"layer1", "*.bias"}));
  CHECK(start_from(file, resnet(), {.init_classes = {0, 1, 2, 3}, .freeze = {"fc"}}).variables ==
        file);
  CHECK_THROWS_WITH(start_from(file, resnet(), {.freeze = {"*"}}), mentions("Freeze fewer"));
}

}  // namespace
}  // namespace lockstep::test
