// The models and optimizers of four programs in docs/examples, against their PyTorch twins in
// fixtures/make_example_fixtures.py.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include <lockstep/lockstep.hpp>

#include "models/twins.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"

// Each program is compiled as it is, in a namespace of its own. So all headers that they include
// must be among those above.
namespace distill_example {
#include "../../docs/examples/distill.cpp"
}
namespace lion_example {
#include "../../docs/examples/lion.cpp"
}
namespace llama_example {
#include "../../docs/examples/llama.cpp"
}
namespace unet_example {
#include "../../docs/examples/unet3d.cpp"
}

namespace lockstep::test {
namespace {

/// Batches of 11 make three steps of these, and the last leaves one of three ranks idle.
constexpr std::int64_t twin_examples = 24;

struct TwinField {
  Shape shape;
  /// With 0, it holds floats from -2 to 2.
  double classes = 0;
};

struct ExampleProgram {
  std::string name;
  Model model;
  optim::Optimizer optimizer;
  TrainerOptions options;
  std::vector<TwinField> fields;
};

std::vector<ExampleProgram> example_programs() {
  return {{"llama",
           Model(llama_example::llama),
           llama_example::optimizer,
           llama_example::options,
           {{{16}, 32}, {{16}, 32}}},
          {"unet3d",
           Model(unet_example::unet),
           unet_example::optimizer,
           {},
           {{unet_example::field}, {unet_example::field}}},
          {"lion",
           Model(lion_example::network),
           lion_example::lion,
           lion_example::options,
           {{{2}}, {{1}}}},
          {"distill",
           Model(distill_example::distilling),
           distill_example::optimizer,
           {.train_only = {"student"}},
           {{{2}}, {{}, 4}}}};
}

data::Dataset twin_data(const std::vector<TwinField>& fields) {
  std::vector<std::pair<std::string, Tensor>> arrays;
  for (const auto& [shape, classes] : fields) {
    const std::string name = "field " + std::to_string(arrays.size());
    const Shape all = shape.prepend(twin_examples);
    arrays.emplace_back(name, classes > 0 ? noise_tensor<std::int32_t>(name, all, classes)
                                          : noise_tensor<float>(name, all, 4, -2));
  }
  return data::from_fields(std::move(arrays));
}

/// Three steps from the twin's first weights.
class ExampleRun {
 public:
  /// The first step runs on `first_ranks`. If `later_ranks` differ, the job stops, and resumes on
  /// those.
  ExampleRun(ExampleProgram program, int first_ranks, int later_ranks)
      : program_(std::move(program)) {
    on_ranks(1, [&](Strategy& strategy) {
      start_ = Trainer(strategy, program_.model, program_.optimizer).variables();
    });
    for (auto& [name, value] : start_) value = start_value(name, value.shape());
    program_.options.init = folder_ / "init.safetensors";
    io::write_safetensors(program_.options.init, start_);
    if (first_ranks != later_ranks) {
      on_ranks(first_ranks, [&](Strategy& strategy) { fit(strategy, 1); });
      REQUIRE(result_.steps == 1);
    }
    on_ranks(later_ranks, [&](Strategy& strategy) { fit(strategy, 0); });
    REQUIRE(result_.steps == 3);
    CHECK(result_.examples_seen == twin_examples);
    CHECK(result_.skipped_steps == 0);
  }

  const TensorMap& sketches() const { return sketches_; }
  /// The weights and the optimizer's state.
  const TensorMap& state() const { return state_; }

 private:
  static void on_ranks(int ranks, const std::function<void(Strategy&)>& body) {
    run_on_threads(ranks, [&](Communicator& communicator) {
      Strategy strategy(communicator, {.device = DeviceKind::cpu, .threads = 1, .log = nullptr});
      body(strategy);
    });
  }

  void fit(Strategy& strategy, std::int64_t stop_at_step) {
    Trainer trainer(strategy, program_.model, program_.optimizer, program_.options);
    const data::Dataset dataset = twin_data(program_.fields);
    const FitResult result = trainer.fit(dataset, {.steps = 3,
                                                   .batch_size = 11,
                                                   .shuffle = false,
                                                   .check_every = 1,
                                                   .out = folder_ / "run",
                                                   .stop_at_step = stop_at_step});
    const TensorMap gradients = trainer.gradients();
    const double loss = trainer.evaluate(dataset, 11).metrics.at("loss");
    TensorMap state = trainer.state();
    if (strategy.rank() != 0) return;
    result_ = result;
    state_ = std::move(state);
    sketches_["loss/all"] = Tensor({1}, std::vector{static_cast<float>(loss)});
    for (const auto& [name, value] : trainer.variables()) {
      sketches_["change/" + name] = sketch_of_change(value, start_.at(name));
    }
    for (const auto& [name, value] : gradients) {
      sketches_["gradient/" + name] = sketch_of_change(value, {DType::f32, value.shape()});
    }
  }

  TempDir folder_;
  ExampleProgram program_;
  TensorMap start_;
  FitResult result_;
  TensorMap sketches_;
  TensorMap state_;
};

/// The names of the tensors in which two states differ by any bit.
std::vector<std::string> differing_tensors(const TensorMap& a, const TensorMap& b) {
  REQUIRE(a.size() == b.size());
  std::vector<std::string> names;
  for (const auto& [name, tensor] : a) {
    if (!std::ranges::equal(tensor.bytes(), b.at(name).bytes())) names.push_back(name);
  }
  return names;
}

}  // namespace

TEST_CASE("each example trains as its PyTorch twin, also sharded and resumed on other ranks") {
  for (ExampleProgram& program : example_programs()) {
    INFO(program.name);
    const std::string fixture = "example-" + program.name;
    program.options.update = UpdateMode::replicated;
    check_against_twin(ExampleRun(program, 3, 3).sketches(), fixture, 1e-4);
    program.options.update = UpdateMode::sharded;
    check_against_twin(ExampleRun(program, 3, 2).sketches(), fixture, 1e-4);
  }
}

TEST_CASE("each example gives the same bytes on any ranks when it is exact") {
  for (ExampleProgram& program : example_programs()) {
    INFO(program.name);
    program.options.exact = true;
    program.options.micro_batch = 2;
    const ExampleRun alone(program, 1, 1);
    check_against_twin(alone.sketches(), "example-" + program.name, 1e-4);
    CHECK(differing_tensors(ExampleRun(program, 3, 3).state(), alone.state()).empty());
    program.options.recompute = Recompute::on;
    CHECK(differing_tensors(ExampleRun(program, 3, 2).state(), alone.state()).empty());
  }
}

}  // namespace lockstep::test
