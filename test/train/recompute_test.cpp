// Recomputation saves memory, and changes no bit.
#include <string>

#include "cpu/cpu_device.hpp"
#include "graph/plan.hpp"
#include "support/catch.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

/// Residual blocks of random kinds for `tiny_data`, with a skip connection over all of them.
Model deep_model(std::uint64_t seed, int blocks, bool marks) {
  return Model([=](Graph& graph) {
    const Random random(seed, Purpose::named("deep model"));
    const Value first = nn::conv2d("stem", graph.input("input", {2, 6, 6}), {.channels = 4});
    Value x = first;
    const auto block = [&](int index) {
      const std::string name = "block" + std::to_string(index);
      Value y = nn::conv2d(name + ".up", x, {.channels = 16, .padding = 1});
      const std::int64_t kind = random.below(4, index);
      if (kind == 0) y = nn::relu(nn::batch_norm(name + ".norm", y));
      if (kind == 1) y = nn::dropout(name, nn::gelu(y), 0.2F);
      if (kind == 2) y = nn::softmax(y, 0) * nn::randn(name, graph, {16, 1, 1});
      if (kind == 3) y = nn::chunk(y, 2, 0)[0] * nn::max_pool(nn::slice(y, 0, {8, 16}), 1);
      x += nn::conv2d(name + ".down", nn::tanh(y), {.channels = 4, .kernel = 1});
    };
    for (int index = 0; index < blocks; ++index) {
      marks ? graph.recompute([&] { graph.recompute([&] { block(index); }); }) : block(index);
    }
    const Value logits = nn::linear("head", nn::flatten(x * first), 4);
    graph.minimize(nn::cross_entropy(logits, graph.labels("label")));
  });
}

TensorMap trained_deep(const Model& model, Recompute recompute) {
  TensorMap weights;
  on_ranks(2, [&](Strategy& strategy) {
    Trainer trainer(strategy, model, optim::AdamW{}, {.recompute = recompute});
    // The second batch leaves a rank without examples.
    train_steps(trainer, tiny_data(6), 5, 3);
    if (strategy.rank() == 0) weights = trainer.variables();
  });
  return weights;
}

/// The CPU's program, or else one with a GPU's fused forms too.
Program program_of(const Model& model, Recompute recompute, bool on_cpu) {
  static const std::unique_ptr<Device> cpu = cpu::make_device(1);
  const RecordOptions options{.recompute = recompute};
  return build_program(model, Mode::training, on_cpu ? options.on(*cpu) : options);
}

std::size_t workspace_of(const Model& model, Recompute recompute, bool on_cpu) {
  const Program program = program_of(model, recompute, on_cpu);
  Blocks memory = find_blocks(program, 256, {});
  return place_blocks(memory.blocks);
}

}  // namespace

TEST_CASE("recomputed activations give the same bytes, whether chosen or marked") {
  const std::uint64_t seed = GENERATE(1, 2, 3);
  const int blocks = static_cast<int>(3 * seed - 2);
  const TensorMap expected = trained_deep(deep_model(seed, blocks, false), Recompute::none);
  CHECK(trained_deep(deep_model(seed, blocks, false), Recompute::on) == expected);
  CHECK(trained_deep(deep_model(seed, blocks, true), Recompute::none) == expected);
}

TEST_CASE("recomputation shrinks the activations of a deep model") {
  const bool on_cpu = GENERATE(true, false);
  const std::size_t whole = workspace_of(deep_model(1, 24, false), Recompute::none, on_cpu);
  CHECK(workspace_of(deep_model(1, 24, false), Recompute::on, on_cpu) < whole / 3);
  CHECK(workspace_of(deep_model(1, 24, true), Recompute::none, on_cpu) < whole / 3);
}

TEST_CASE("recomputation runs no node more than twice, and no all-reduce again") {
  const Model model = deep_model(2, 12, false);
  const bool on_cpu = GENERATE(true, false);
  const Program plain = program_of(model, Recompute::none, on_cpu);
  const Program lean = program_of(model, Recompute::on, on_cpu);
  CHECK(lean.nodes.size() > plain.nodes.size());
  CHECK(lean.nodes.size() < plain.nodes.size() + plain.forward_nodes);
  CHECK(count_collectives(lean) == count_collectives(plain));
}

}  // namespace lockstep::test
