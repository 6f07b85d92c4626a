// Whole trainings on the emulated GPU: the plans' types must be ones that the kernels take, and
// every step from the second on is a captured graph.
#include <tuple>

#include "cuda/check_rig.hpp"
#include "support/catch.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

struct Change {
  TensorMap before;
  TensorMap after;
  double validation_loss = 0;
};

struct Recipe {
  optim::Optimizer optimizer = optim::Sgd{.lr = 1e-3, .momentum = 0.9};
  TrainerOptions options{.micro_batch = 4};
};

Change train(const Model& model, const data::Dataset& dataset, const Recipe& recipe,
             DeviceKind device, Precision precision) {
  Change change;
  run_on_threads(1, [&](Communicator& communicator) {
    Strategy strategy(communicator, {.device = device, .precision = precision, .threads = 1});
    Trainer trainer(strategy, model, recipe.optimizer, recipe.options);
    change.before = trainer.variables();
    const FitResult result =
        trainer.fit(dataset, {.steps = 4, .batch_size = 6, .validation = dataset});
    change.after = trainer.variables();
    change.validation_loss = result.validation.value_or(Evaluation{}).metrics.at("loss");
  });
  // Running statistics move far more than weights, and would hide them.
  for (TensorMap* variables : {&change.before, &change.after}) {
    std::erase_if(*variables, [](const auto& one) { return !one.first.ends_with("weight"); });
  }
  return change;
}

void check_against_cpu(const Model& model, const data::Dataset& dataset,
                       const Recipe& recipe = {}) {
  const EmptyCache cache;
  const Change cpu = train(model, dataset, recipe, DeviceKind::cpu, Precision::fp32);
  // bf16 has 8 bits, and each ReLU that rounding flips changes a whole path of the gradient.
  for (const auto& [precision, of_weights, of_loss] :
       {std::tuple{Precision::fp32, 2e-3, 1e-4}, {Precision::bf16, 0.2, 1e-2}}) {
    CAPTURE(precision);
    const Change gpu = train(model, dataset, recipe, DeviceKind::cuda, precision);
    CHECK(distance(gpu.after, cpu.after) < of_weights * distance(cpu.after, cpu.before));
    CHECK(gpu.validation_loss == Approx(cpu.validation_loss).epsilon(of_loss));
  }
}

}  // namespace

TEST_CASE("A convolutional network trains as on a CPU", "[training]") {
  check_against_cpu(tiny_model(), tiny_data(12));
}

TEST_CASE("A ResNet trains as on a CPU", "[training]") {
  check_against_cpu(models::resnet({{1, 1}, {8, 16}}, {{2, 6, 6}, 4}), tiny_data(12));
}

TEST_CASE("A model that is written in primitives trains as on a CPU", "[training]") {
  check_against_cpu(composed_model(), tiny_tokens());
}

TEST_CASE("Muon, a user's optimizer, an average and recomputation work as on a CPU", "[training]") {
  const auto rule = [](optim::Parameter& p) {
    Value& squares = p.state("squares", {});
    squares += nn::sum(p.gradient * p.gradient);
    p.weight -= p.lr * p.gradient * nn::rsqrt(squares / p.step + 1e-3);
  };
  Recipe recipe{
      optim::Groups{{{"qkv", optim::Muon{}}, {"mix", optim::Custom{"norm", 1e-3, 0, rule}}},
                    optim::Sgd{.lr = 1e-3, .momentum = 0.9, .nesterov = true}}};
  recipe.options.recompute = Recompute::on;
  recipe.options.ema = 0.5;
  check_against_cpu(composed_model(), tiny_tokens(), recipe);
}

TEST_CASE("A GPT trains as on a CPU", "[training]") {
  check_against_cpu(models::gpt({11, 8, 16, 2, 1}, {.tokens = 5, .dropout = 0.1F}), tiny_tokens());
}

}  // namespace lockstep::test
