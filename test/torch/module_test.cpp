// What the importer refuses, and how it tells training from evaluation.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iterator>
#include <numeric>
#include <sstream>

#include <lockstep/lockstep.hpp>

#include "graph/program.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"

namespace lockstep::test {
namespace {

using models::TorchModule;

std::filesystem::path fixture(const std::string& name) {
  return std::filesystem::path(FIXTURES) / (name + ".pt2");
}

/// It minimizes the mean of the first of these outputs.
Model with_outputs(const TorchModule& module, const std::vector<std::string>& names) {
  return Model([=](Graph& graph) {
    const std::vector<Value> outputs = module.forward(graph, module.declare_inputs(graph), names);
    for (std::size_t index = 0; index < names.size(); ++index)
      graph.output(names[index], outputs[index]);
    graph.minimize(nn::tally(nn::cast(outputs[0], DType::f32)));
  });
}

std::string refusal_of(const TorchModule& module, const std::vector<std::string>& names) {
  try {
    build_program(with_outputs(module, names), Mode::training);
  } catch (const InputError& error) {
    return error.what();
  }
  return "nothing is refused";
}

/// The mean and the variance of an output in training, over many examples of ones.
std::pair<double, double> moments_in_training(const TorchModule& module, const std::string& name) {
  constexpr std::int64_t examples = 2000;
  const Tensor ones({examples, 4, 6}, std::vector<float>(examples * 24, 1));
  std::vector<std::int64_t> ids(examples);
  std::iota(ids.begin(), ids.end(), 0);
  std::array<double, 2> means{};
  run_on_threads(1, [&](Communicator& communicator) {
    Strategy strategy(communicator, {.threads = 1, .log = nullptr});
    for (const int power : {1, 2}) {
      const Model model([&](Graph& graph) {
        const Value y = module.forward(graph, module.declare_inputs(graph), {name})[0];
        graph.minimize(nn::tally(nn::pow(y, power) + graph.parameter("zero", {1})));
      });
      means.at(power - 1) = Trainer(strategy, model, optim::Sgd{}).step({{ones.view()}, ids}).loss;
    }
  });
  return {means[0], means[1] - means[0] * means[0]};
}

TensorMap predictions_of(const TorchModule& module, const Tensor& input) {
  TensorMap outputs;
  run_on_threads(1, [&](Communicator& communicator) {
    Strategy strategy(communicator, {.threads = 1, .log = nullptr});
    Predictor predictor(strategy, with_outputs(module, module.output_names()), module.state_dict(),
                        {});
    const std::vector<std::int64_t> ids(input.shape()[0]);
    outputs = predictor.predict({{input.view()}, ids});
  });
  return outputs;
}

}  // namespace

TEST_CASE("an operation that cannot be trained is refused, if an output depends on it") {
  const TorchModule module(fixture("refused"));
  const std::map<std::string, std::string> reasons{
      {"fine", "nothing is refused"},
      {"unknown", "lgamma is not supported"},
      {"argument", "avg_pool2d has the argument divisor_override"},
      {"result", "has a result number 2 that is not supported"},
      {"data", "depends on the data"},
      {"size", "div computes with the batch size"},
      {"place", "add computes with an example's place in the batch"},
      {"statistics", "batch_norm has no running statistics"},
      {"alias", "changed in place through a view"},
      {"twice", "batch_norm is called twice"},
      {"backward in a helper", "is part of a torch.autograd.Function"},
      {"backward", "is part of a torch.autograd.Function"}};
  for (const std::string& name : module.output_names()) {
    CAPTURE(name);
    const bool mixes = name.starts_with("mixes");
    if (name == "mixes shift") {
      CHECK_THAT(refusal_of(module, {name}),
                 mentions("neither constant nor a multiple of the batch size"));
    } else {
      CHECK_THAT(refusal_of(module, {name}),
                 mentions(mixes ? "mixes the examples" : reasons.at(name)));
    }
  }
}

TEST_CASE("one message names all refused operations, each with its module and line") {
  const std::string message =
      refusal_of(TorchModule(fixture("refused")), {"unknown", "statistics"});
  CHECK_THAT(message, mentions("refused.pt2 has 3 operations that Lockstep cannot train"));
  CHECK_THAT(message, mentions("digamma is not supported\n    in Refused\n    at modules.py:"));
  CHECK_THAT(message, mentions("\n    in norm (BatchNorm1d)\n    at modules.py:"));
  CHECK_THAT(message, mentions(R"("statistics": self.norm(x),)"));
}

TEST_CASE("a module that changes its own buffers is refused") {
  CHECK_THAT(refusal_of(TorchModule(fixture("stateful")), {""}),
             mentions("add_ changes steps") && mentions("mul changes calls"));
}

TEST_CASE(
    "an export that would not train as its module does is refused with the line that mends it") {
  CHECK_THAT(refusal_of(TorchModule(fixture("evaluation-mode")), {""}),
             mentions("exported in evaluation mode") &&
                 mentions("torch.export.export(model.train(), args"));
  CHECK_THROWS_WITH(TorchModule(fixture("fixed-batch")),
                    mentions("x has a fixed batch size") && mentions("Dim.DYNAMIC"));
  CHECK_THROWS_WITH(TorchModule(fixture("random")),
                    mentions("draws random numbers with bernoulli_") && mentions("model.eval()"));
  CHECK_THROWS_WITH(TorchModule(fixture("random"), fixture("random")),
                    mentions("exported in training mode"));
  CHECK_THROWS_WITH(TorchModule(fixture("schema-9")),
                    mentions("version 9.") && mentions("reads version 8"));
  CHECK_THROWS_WITH(predictions_of(TorchModule(fixture("flagged"), fixture("evaluation-mode")),
                                   Tensor(DType::f32, {1, 4, 6})),
                    mentions("evaluation-mode.pt2"));
}

TEST_CASE("evaluation has no randomness, by the flags or by a second file") {
  Tensor input(DType::f32, {2, 4, 6});
  std::iota(input.values<float>().begin(), input.values<float>().end(), 1);
  for (const TorchModule& module :
       {TorchModule(fixture("flagged")), TorchModule(fixture("random"), fixture("random-eval"))}) {
    const TensorMap outputs = predictions_of(module, input);
    CHECK(outputs.size() >= 3);
    for (const auto& [name, output] : outputs) CHECK(output == input);
  }
}

TEST_CASE("training draws random numbers with PyTorch's distributions") {
  const TorchModule module(fixture("random"), fixture("random-eval"));
  // Alpha dropout at 0.25 gives 1.2484 for a 1 that it keeps, and -1.1435 for one that it drops.
  const auto [name, mean, variance] = GENERATE(table<std::string, double, double>({
      {"dropout", 1, 1 / 3.0},
      {"channels", 1, 1 / 3.0},
      {"alpha", 0.6504, 1.0727},
      {"depth", 1, 1 / 3.0},
      {"uniform", 3, 1 / 3.0},
      {"normal", 1, 25},
      {"randint", 3, 2 / 3.0},
      {"exponential", 0.5, 0.25},
  }));
  CAPTURE(name);
  const auto found = moments_in_training(module, name);
  CHECK(std::abs(found.first - mean) < 0.07 * std::sqrt(variance));
  CHECK(std::abs(found.second - variance) < 0.07 * variance);
}

TEST_CASE("a size that is dynamic in the file follows the data, within its range") {
  const TorchModule module(fixture("bytes"));
  const auto output_for = [&](std::int64_t tokens) {
    Shape shape;
    build_program(Model([&](Graph& graph) {
                    const Value logits =
                        module.forward(graph, {graph.input("ids", {tokens}, DType::i32)});
                    graph.output("logits", logits);
                    shape = logits.shape();
                  }),
                  Mode::prediction);
    return shape;
  };
  CHECK(module.output_shape() == Shape{5, 256});
  CHECK(module.inputs()[0].ids == 256);
  CHECK(output_for(8) == Shape{8, 256});
  CHECK_THROWS_WITH(output_for(10), mentions("an example is [10]"));
}

TEST_CASE("a file that is cut off, damaged or of another kind gets one error that names it") {
  const TempDir folder;
  const std::string whole = read_file(fixture("classifier"));
  const auto load = [&](const std::string& bytes) {
    TorchModule(folder.write("net.pt2", bytes)).state_dict();
  };
  CHECK_THROWS_WITH(load(whole.substr(0, whole.size() / 2)),
                    mentions("net.pt2: the file is cut off"));
  CHECK_THROWS_WITH(load("layers = 3\n"), mentions("net.pt2") && mentions("a .pt2 file"));
  CHECK_THROWS_WITH(TorchModule(fixture("pickle")),
                    mentions("it is a pickle") && mentions("torch.export.save"));
  const TensorMap intact = TorchModule(fixture("classifier")).state_dict();
  for (std::size_t place = 0; place < whole.size(); place += 53) {
    std::string damaged = whole;
    damaged[place] = static_cast<char>(~damaged[place]);
    try {
      const TensorMap state = TorchModule(folder.write("net.pt2", damaged)).state_dict();
      CHECK(state == intact);
    } catch (const InputError& error) {
      CHECK_THAT(error.what(), mentions("net.pt2"));
    }
  }
}

TEST_CASE("the manual lists the operations that have a rule") {
  const std::string page = read_file(std::filesystem::path(FIXTURES) / "../../../docs/pytorch.md");
  std::istringstream list(page.substr(page.rfind("```text")));
  std::vector<std::string> words{std::istream_iterator<std::string>(list), {}};
  std::erase_if(words, [](const std::string& word) { return word.starts_with("```"); });
  CHECK(words == TorchModule::operations());
}

}  // namespace lockstep::test
