// The fused forms that only a GPU offers. Each must remove its kernels from the large models'
// plans, and train as the plan without it does.
#include <algorithm>
#include <string>
#include <vector>

#include <fmt/core.h>

#include "cpu/cpu_device.hpp"
#include "cuda/check_rig.hpp"
#include "cuda/cuda_device.hpp"
#include "device/addend.hpp"
#include "graph/builtin.hpp"
#include "graph/plan.hpp"
#include "step/replica.hpp"
#include "support/catch.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

bool is_fused_form(const kernels::Spec& spec) {
  return is<kernels::PackWeights>(spec) || is<kernels::ReluAndBatchNormSums>(spec) ||
         has_addend(spec);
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
                          const data::Dataset& dataset, std::int64_t batch_size = 3,
                          const TrainerOptions& options = {}) {
  TensorMap gradients;
  const auto body = [&](Strategy& strategy) {
    Trainer trainer(strategy, model, optim::Sgd{}, options);
    train_steps(trainer, dataset, batch_size, 1);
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

/// Its packed weights are those of a convolution, a transposed one, a frozen linear layer, one that
/// is used twice, and a padded head. The stem's kernel pads its own.
Model shared_weights_model() {
  return Model([](Graph& graph) {
    Value x = nn::conv2d("stem", graph.input("image", {2, 6, 6}), {.channels = 8, .stride = 2});
    x = nn::conv2d("conv", nn::tanh(x), {.channels = 8, .kernel = 1});
    x = nn::flatten(nn::conv_transpose2d("up", nn::tanh(x), {.channels = 8, .kernel = 2}));
    const Value frozen = graph.parameter("frozen", {x.shape()[0], 8},
                                         {.init = nn::init::uniform(0.3F), .trains = false});
    x = nn::tanh(nn::matmul(nn::reshape(x, {1, x.shape()[0]}), frozen));
    x = nn::linear("twice", nn::tanh(nn::linear("twice", x, 8)), 8);
    graph.minimize(nn::cross_entropy(nn::linear("head", x, 2051, {.bias = false}),
                                     nn::reshape(graph.labels("label"), {1})));
  });
}
constexpr int packed_weights = 5;

/// A model that is little more than its head.
Model head_model(std::int64_t tokens, std::int64_t classes) {
  return Model([=](Graph& graph) {
    const Value x = nn::embedding("tokens", graph.input("input", {tokens}, DType::i32), {11, 2});
    graph.minimize(nn::cross_entropy(nn::linear("head", x, classes, {.bias = false}),
                                     graph.labels("label", {tokens})));
  });
}

/// A user's operation in bf16 whose outputs are all the sum of its inputs. So is its backward pass.
class Sums final : public Operation {
 public:
  explicit Sums(std::size_t outputs) : outputs_(outputs) {}

  std::string describe() const override { return "sums"; }
  Traits traits() const override { return {.layout = LayoutRule::any}; }
  bool takes_bf16() const override { return true; }
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    std::vector types(outputs_, inputs[0]);
    return types;
  }
  void backward(Backward& pass) const override {
    pass.input_gradients = pass.inputs[0].graph().apply(std::make_shared<Sums>(pass.inputs.size()),
                                                        pass.output_gradients);
  }
  std::unique_ptr<Kernel> cpu_kernel(const Operands& operands) const override {
    return kernel_of(*cpu::make_device(1), operands);
  }
  std::unique_ptr<Kernel> cuda_kernel(const Operands& operands) const override {
    return kernel_of(*gpu(Precision::bf16), operands);
  }

 private:
  std::unique_ptr<Kernel> kernel_of(Device& device, const Operands& operands) const {
    using kernels::Opcode;
    kernels::Map map{{{Opcode::load}}, {}};
    if (operands.inputs.size() == 2)
      map.code.insert(map.code.end(),
                      {{.opcode = Opcode::load, .immediate = 1}, {Opcode::add, {0, 1, -1}}});
    map.results.assign(outputs_, static_cast<int>(map.code.size()) - 1);
    return device.prepare(map, operands);
  }

  std::size_t outputs_;
};

/// The stores and all-reduces, whose order ranks must share.
std::vector<std::string> collectives_in(const Program& program, const std::vector<Node>& nodes) {
  std::vector<std::string> lines;
  for (const Node& node : nodes) {
    const auto* store = dynamic_cast<const Store*>(node.operation.get());
    if (store != nullptr ? store->finished().has_value()
                         : dynamic_cast<const AllReduce*>(node.operation.get()) != nullptr)
      lines.push_back(fmt::format("{} %{} {}", node.operation->describe(), node.outputs[0],
                                  to_string(program.types[node.outputs[0]])));
  }
  return lines;
}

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
  // The stem's 3 channels and the head's 10 classes are not aligned.
  CHECK(count(program, "pack weights") == 52);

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

TEST_CASE("Each kernel gets a user's second output in the type that it needs", "[plans]") {
  const bool is_image = GENERATE(false, true);
  const std::string form = GENERATE("addend", "norm's addend", "dy", "norm's dy", "ReLU's dy");
  const bool on_cpu = GENERATE(false, true);
  CAPTURE(is_image, form, on_cpu);
  const EmptyCache cache;
  const auto layer = [&](std::string_view name, Value x) {
    return is_image ? nn::conv2d(name, x, {.channels = 8, .padding = 1})
                    : nn::linear(name, nn::flatten(x), 8);
  };
  // The gradient of the sum's second term is the second output of its backward pass.
  const auto second_term = [&](Value h) {
    if (form == "dy") return layer("second", h);
    if (form == "norm's dy") return nn::batch_norm("second", h);
    return form == "ReLU's dy" ? nn::relu(nn::batch_norm("second", h) + h) : h;
  };
  const auto gradients_with = [&](Value (*sum)(Value, Value)) {
    const Model model([&](Graph& graph) {
      const Value h = nn::tanh(layer("stem", graph.input("image", {2, 6, 6})));
      const Value first = form == "norm's addend" ? nn::layer_norm("first", h) : layer("first", h);
      const Value logits = nn::linear("head", nn::flatten(sum(first, second_term(h))), 4);
      graph.minimize(nn::cross_entropy(logits, graph.labels("label")));
    });
    return first_gradients(on_cpu ? cpu::make_device(1, Precision::bf16) : gpu(Precision::bf16),
                           model, tiny_data(3));
  };
  const auto users = [](Value a, Value b) {
    return a.graph().apply(std::make_shared<Sums>(1), {a, b})[0];
  };
  check_close(gradients_with(users), gradients_with([](Value a, Value b) { return a + b; }), 0.03);
}

TEST_CASE("A padded head in several chunks and micro-batches gives the CPU's gradients",
          "[plans]") {
  const EmptyCache cache;
  const Model model = head_model(194, 87'001);
  const Program program = training_on(*gpu(Precision::bf16), model);
  REQUIRE(count(program, "linear backward weights + add") == 1);
  REQUIRE(std::ranges::count(program.types, Shape{97, 87'040}, &ValueType::shape) > 0);
  const auto gradients_on = [&](std::unique_ptr<Device> device) {
    return first_gradients(std::move(device), model, tiny_tokens(194), 2, {.micro_batch = 1});
  };
  check_close(gradients_on(gpu(Precision::bf16)),
              gradients_on(cpu::make_device(1, Precision::bf16)), 0.03);
}

TEST_CASE("A device's own passes keep the order of the stores and all-reduces", "[plans]") {
  const Model model = GENERATE(models::gpt(models::gpt2_size),
                               models::resnet(models::resnet50_size()), shared_weights_model());
  const RecordOptions options{.recompute = GENERATE(Recompute::none, Recompute::on)};
  for (const auto& device : {cpu::make_device(1), gpu(Precision::tf32), gpu(Precision::bf16)}) {
    const Program program = build_program(model, Mode::training, options.on(*device));
    const std::vector<std::string> lines = collectives_in(program, program.nodes);
    CHECK(lines.size() >= program.gradients.size());
    CHECK(lines == collectives_in(program, program.portable_nodes));
  }
}

TEST_CASE("A CPU and a GPU train together, though their plans differ", "[plans]") {
  const Precision precision = GENERATE(Precision::fp32, Precision::bf16);
  const EmptyCache cache;
  const auto check = [&](const Model& model, const data::Dataset& dataset, std::int64_t batch) {
    const auto gradients_with = [&](DeviceKind second) {
      TensorMap gradients;
      run_on_threads(2, [&](Communicator& communicator) {
        const bool on_cpu = communicator.rank() == 0 || second == DeviceKind::cpu;
        Strategy strategy =
            strategy_on(communicator, on_cpu ? cpu::make_device(1, precision) : gpu(precision));
        Trainer trainer(strategy, model, optim::Sgd{});
        train_steps(trainer, dataset, batch, 1);
        TensorMap own = trainer.gradients();
        if (strategy.rank() == 0) gradients = std::move(own);
      });
      return gradients;
    };
    check_close(gradients_with(DeviceKind::cuda), gradients_with(DeviceKind::cpu),
                precision == Precision::bf16 ? 0.03 : 1e-4);
  };
  SECTION("a GPT") {
    check(models::gpt({2051, 8, 16, 2, 1}, {.tokens = 5}), tiny_tokens(), 6);
  }
  SECTION("a ResNet") {
    check(models::resnet({{2, 1}, {8, 12}}, {{2, 6, 6}, 4}), tiny_data(6), 6);
  }
  if (precision != Precision::bf16) return;
  SECTION("logits of which the GPU's check takes two examples, or one if they are padded") {
    check(head_model(2000, 2051), tiny_tokens(2000), 3);
  }
}

TEST_CASE("Weights are not packed beyond 1 GiB, nor where their kernel copies them", "[plans]") {
  const auto packs = [](Precision precision, const Model& model) {
    return count(training_on(*gpu(precision), model), "pack weights");
  };
  const auto two_layers = [](std::int64_t width, std::int64_t classes) {
    return Model([=](Graph& graph) {
      const Value x = nn::linear("first", graph.input("x", {width}), width);
      graph.minimize(nn::cross_entropy(nn::linear("head", x, classes), graph.labels("label")));
    });
  };
  CHECK(packs(Precision::bf16, two_layers(16'384, 16'384)) == 2);
  CHECK(packs(Precision::bf16, two_layers(16'384, 16'392)) == 0);
  CHECK(packs(Precision::bf16, two_layers(768, 50'257)) == 1);
  CHECK(packs(Precision::bf16, head_model(5, 2052)) == 1);
  CHECK(packs(Precision::tf32, head_model(5, 2052)) == 0);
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
      {"an all-reduce", 2, {}},
      {"a sharded update", 2, {.update = UpdateMode::sharded}},
      {"local SGD", 2, {.sync_every = 2}},
      {"delayed gradients", 2, {.staleness = 1}},
      {"an outer optimizer", 2, {.sync_every = 2, .outer_lr = 0.7}},
  }));
  CAPTURE(name);
  const EmptyCache cache;
  // An epoch's last batch has one example, which leaves a second rank without any.
  const data::Dataset dataset = tiny_data(6);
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
