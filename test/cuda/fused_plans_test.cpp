// The fused forms that only a GPU offers. Each must remove its kernels from the large models'
// plans, and train as the plan without it does.
#include <algorithm>
#include <string>
#include <vector>

#include "cuda/check_rig.hpp"
#include "cuda/cuda_device.hpp"
#include "graph/builtin.hpp"
#include "graph/plan.hpp"
#include "step/replica.hpp"
#include "support/catch.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

bool is_fused_form(const kernels::Spec& spec) {
  const auto accumulates = [](const auto& one) {
    if constexpr (requires { one.accumulates; }) return one.accumulates;
    return false;
  };
  return is<kernels::PackWeights>(spec) || is<kernels::ReluAndBatchNormSums>(spec) ||
         std::visit(accumulates, spec);
}

std::unique_ptr<Device> gpu(Precision precision, Fault fault = {}) {
  return with_fault(cuda::make_device(0, precision), std::move(fault));
}

Program training_on(const Device& device, const Model& model) {
  return build_program(model, Mode::training, RecordOptions{}.on(device));
}

/// How many nodes have this in their description.
std::int64_t count(const Program& program, std::string_view words) {
  return std::ranges::count_if(program.nodes, [&](const Node& node) {
    return node.operation->describe().find(words) != std::string::npos;
  });
}

TensorMap first_gradients(std::unique_ptr<Device> device, const Model& model,
                          const data::Dataset& dataset) {
  TensorMap gradients;
  const auto body = [&](Strategy& strategy) {
    Trainer trainer(strategy, model, optim::Sgd{});
    train_steps(trainer, dataset, 3, 1);
    gradients = trainer.gradients();
  };
  REQUIRE(refusal_on(std::move(device), body) == "");
  return gradients;
}

/// `tolerance` is a part of each tensor's norm.
void check_close(const TensorMap& found, const TensorMap& all_expected, double tolerance) {
  REQUIRE_FALSE(all_expected.empty());
  for (const auto& [name, expected] : all_expected) {
    CAPTURE(name);
    const TensorMap one{{name, expected}};
    CHECK(distance({{name, found.at(name)}}, one) <
          tolerance * distance({{name, Tensor(DType::f32, expected.shape())}}, one));
  }
}

/// Both plans also pass the check against the CPU.
void check_against_unfused(const Model& model, const data::Dataset& dataset, Precision precision) {
  const EmptyCache cache;
  const TensorMap fused = first_gradients(gpu(precision), model, dataset);
  const TensorMap unfused =
      first_gradients(gpu(precision, {.hides = is_fused_form}), model, dataset);
  CAPTURE(precision);
  // In bf16, a fused sum is rounded once and not twice.
  check_close(fused, unfused,
              precision == Precision::bf16   ? 0.03
              : precision == Precision::tf32 ? 1e-3
                                             : 1e-5);
}

/// Its weights are those of a convolution, a transposed one, and a linear layer that is used twice.
Model shared_weights_model() {
  return Model([](Graph& graph) {
    Value x = nn::conv2d("conv", graph.input("image", {2, 6, 6}), {.channels = 8, .stride = 2});
    x = nn::flatten(nn::conv_transpose2d("up", nn::tanh(x), {.channels = 3, .kernel = 2}));
    x = nn::tanh(nn::linear("narrow", x, 8));
    x = nn::linear("twice", nn::tanh(nn::linear("twice", x, 8)), 8);
    graph.minimize(nn::cross_entropy(x, graph.labels("label")));
  });
}
constexpr int packed_weights = 4;

}  // namespace

TEST_CASE("GPT-2's GEMMs copy no weights and no logits, and its layer norms add", "[plans]") {
  const Precision precision = GENERATE(Precision::tf32, Precision::bf16);
  const auto device = gpu(precision);
  const Program program = training_on(*device, models::gpt(models::gpt2_size));
  CHECK(count(program, "pack weights") == (precision == Precision::bf16 ? 4 * 12 + 1 : 1));
  CHECK(count(program, "layer norm backward + add") == 2 * 12);
  CHECK(count(program, "linear backward weights + add") == 3);
  // The sum that remains is that of the tied embedding.
  CHECK(count(program, "add gradients") == 1);
  for (const Node& node : program.nodes) {
    const Operation& operation = *node.operation;
    if (!spec_of<kernels::Linear>(operation) && !spec_of<kernels::SumOuterProducts>(operation))
      continue;
    // There is room for the library's workspace and a bias.
    CHECK(prepare_kernel(operation, *device, operands_of(program, node, 16))->scratch_bytes() <
          10'000);
  }
}

TEST_CASE("ResNet-50's backward pass has no element-wise kernel between its blocks", "[plans]") {
  const Program program =
      training_on(*gpu(Precision::bf16), models::resnet(models::resnet50_size()));
  CHECK(count(program, "relu backward") == 16);
  CHECK(count(program, "batch norm backward sums + relu backward") == 16);
  CHECK(count(program, "conv backward data + add") == 16);
  CHECK(count(program, "add gradients") == 0);
  CHECK(count(program, "pack weights") == 53 + 1);

  // Unless the addend has the result's address, cuDNN needs a copy of it there.
  const Blocks memory = find_blocks(program, 256, {});
  for (const Node& node : program.nodes) {
    const auto spec = spec_of<kernels::ConvBackwardData>(*node.operation);
    if (spec && spec->accumulates)
      CHECK(memory.block_of[node.inputs[2]] == memory.block_of[node.outputs[0]]);
  }
}

TEST_CASE("ResNet-50's stem reads the input itself, where it copies that anyway", "[plans]") {
  const Precision precision = GENERATE(Precision::fp32, Precision::tf32, Precision::bf16);
  const Mode mode = GENERATE(Mode::training, Mode::prediction);
  const Model model = models::resnet(models::resnet50_size(), {{3, 224, 224}, 1000});
  const Program program = build_program(model, mode, RecordOptions{}.on(*gpu(precision)));
  std::vector<std::string> readers;
  for (const Node& node : program.nodes) {
    if (std::ranges::count(node.inputs, program.inputs[0].value) > 0)
      readers.push_back(node.operation->describe());
  }
  const bool pads = precision != Precision::fp32;
  std::vector<std::string> expected{pads ? "conv 7x7 stride 2 padding 3" : "relayout"};
  if (pads && mode == Mode::training) expected.emplace_back("conv backward weights");
  CHECK(readers == expected);
}

TEST_CASE("The fused forms give the gradients of the plan without them", "[plans]") {
  const Precision precision = GENERATE(Precision::fp32, Precision::tf32, Precision::bf16);
  SECTION("a ResNet") {
    const Model model = models::resnet({{2, 1}, {8, 12}}, {{2, 6, 6}, 4});
    check_against_unfused(model, tiny_data(3), precision);
  }
  SECTION("stems whose images are computed, and have other readers") {
    const Model model([](Graph& graph) {
      const Value x = graph.input("image", {2, 6, 6}) *
                      graph.parameter("scale", {}, {nn::init::constant(0.7F)});
      const Value y = nn::tanh(nn::conv2d("first", x, {.channels = 2, .padding = 1}) + x);
      const Value rows = nn::reshape(y, {6, 3, 4});
      const Value z = nn::flatten(nn::conv2d("second", rows, {.channels = 4}));
      graph.minimize(nn::cross_entropy(z, graph.labels("label")));
    });
    check_against_unfused(model, tiny_data(3), precision);
  }
  SECTION("a GPT whose logits are padded") {
    const Model model = models::gpt({2051, 8, 16, 2, 1}, {.tokens = 5, .label_smoothing = 0.1F});
    const Program program = training_on(*gpu(precision), model);
    CHECK((std::ranges::count(program.types, Shape{5, 2112}, &ValueType::shape) > 0) ==
          (precision != Precision::fp32));
    check_against_unfused(model, tiny_tokens(), precision);
  }
  SECTION("forks, also where the addend is the kernel's own input") {
    const Model model([](Graph& graph) {
      Value x = nn::linear("first", nn::flatten(graph.input("image", {2, 6, 6})), 8);
      x = x + nn::linear("skipped", x, 8);
      x = x + nn::layer_norm("norm", x);
      const Value gate = nn::sigmoid(nn::linear("gate", x, 4));
      const Value scale = nn::linear("scale", x, 4);
      graph.minimize(
          nn::cross_entropy(nn::linear("value", x, 4) * gate * scale, graph.labels("label")));
    });
    const Program program = training_on(*gpu(precision), model);
    CHECK(count(program, "add gradients") == 0);
    CHECK(count(program, " + add") >= 4);
    check_against_unfused(model, tiny_data(3), precision);
  }
}

TEST_CASE("A CPU and a GPU train together, though their plans differ", "[plans]") {
  const bool is_gpt = GENERATE(false, true);
  const Model model = is_gpt ? models::gpt({2051, 8, 16, 2, 1}, {.tokens = 5})
                             : models::resnet({{2, 1}, {8, 12}}, {{2, 6, 6}, 4});
  const data::Dataset dataset = is_gpt ? tiny_tokens() : tiny_data(6);
  const EmptyCache cache;
  const auto gradients_with = [&](DeviceKind second) {
    TensorMap gradients;
    run_on_threads(2, [&](Communicator& communicator) {
      const DeviceKind kind = communicator.rank() == 0 ? DeviceKind::cpu : second;
      Strategy strategy(communicator, {.device = kind, .threads = 1});
      Trainer trainer(strategy, model, optim::Sgd{});
      train_steps(trainer, dataset, 6, 1);
      TensorMap own = trainer.gradients();
      if (strategy.rank() == 0) gradients = std::move(own);
    });
    return gradients;
  };
  check_close(gradients_with(DeviceKind::cuda), gradients_with(DeviceKind::cpu), 1e-4);
}

TEST_CASE("A step packs each weight once, however many micro-batches it has", "[plans]") {
  const EmptyCache cache;
  int packs = 0;
  const Fault counting{is<kernels::PackWeights>, [&](const Launch&, const Operands&) { ++packs; }};
  const auto body = [&](Strategy& strategy) {
    Trainer trainer(strategy, shared_weights_model(), optim::Sgd{}, {.micro_batch = 2});
    // The first step also runs the check against the CPU.
    train_steps(trainer, tiny_data(7), 2, 1);
    packs = 0;
    train_steps(trainer, tiny_data(7), 7, 1);
  };
  CHECK(refusal_on(gpu(Precision::bf16, counting), body) == "");
  CHECK(packs == packed_weights);
}

TEST_CASE("A micro-batch packs the weights again if the workspace has moved", "[plans]") {
  int packs = 0;
  const auto device = gpu(Precision::bf16, {is<kernels::PackWeights>,
                                            [&](const Launch&, const Operands&) { ++packs; }});
  const Program program = training_on(*device, shared_weights_model());
  Replica replica(*device, program, {});
  Executor executor(program, replica.addresses_of(program), replica.workspace());
  const data::Dataset dataset = tiny_data(3);
  data::Loader loader(dataset, data::Sampler(*dataset, {.batch_size = 3}), {.steps = 1});
  const data::Batch& batch = *loader.next();

  executor.run(batch, {0, 1}, replica.stream());
  executor.run(batch, {1, 2}, replica.stream());
  CHECK(packs == packed_weights);
  replica.workspace().release(replica.stream());
  executor.run(batch, {2, 3}, replica.stream());
  CHECK(packs == 2 * packed_weights);
}

TEST_CASE("Packed weights are never stale", "[plans]") {
  const auto [name, ranks, given] = GENERATE(table<std::string, int, TrainerOptions>({
      {"an average", 1, {.recompute = Recompute::on, .ema = 0.5}},
      {"a sharded update", 2, {.update = UpdateMode::sharded}},
      {"local SGD", 2, {.sync_every = 2}},
      {"delayed gradients", 2, {.staleness = 1}},
      {"an outer optimizer", 2, {.sync_every = 2, .outer_lr = 0.7}},
  }));
  CAPTURE(name);
  const EmptyCache cache;
  const data::Dataset dataset = tiny_data(10);
  TrainerOptions options = given;
  options.micro_batch = 2;
  const auto train = [&, ranks = ranks](const Fault& fault) {
    TensorMap state;
    run_on_threads(ranks, [&](Communicator& communicator) {
      Strategy strategy = strategy_on(communicator, gpu(Precision::bf16, fault));
      Trainer trainer(strategy, shared_weights_model(), optim::Sgd{.lr = 0.5}, options);
      data::Loader loader(dataset, data::Sampler(*dataset, {.batch_size = 5, .ranks = ranks}),
                          {.rank = strategy.rank(), .steps = 8});
      TensorMap saved;
      for (int step = 1; const data::Batch* batch = loader.next(); ++step) {
        trainer.step(*batch, {.veto = step == 3});
        if (step == 2) saved = trainer.state();
        if (step == 4) trainer.evaluate(dataset, 10);
        if (step == 6) trainer.restore(saved);
      }
      TensorMap own = trainer.state();
      if (strategy.rank() == 0) state = std::move(own);
    });
    return state;
  };
  // A GEMM that converts its weights itself rounds them alike.
  CHECK((train({}) == train({.hides = is<kernels::PackWeights>})));
}

}  // namespace lockstep::test
