#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include <lockstep/core/error.hpp>
#include <lockstep/models/models.hpp>
#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/losses.hpp>
#include <lockstep/nn/ops.hpp>

#include "cpu/cpu_device.hpp"
#include "device/kernel_specs.hpp"
#include "graph/harness.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

using Names = std::vector<std::string>;

Names gradient_order(const Harness& harness) {
  Names names;
  for (const NamedValue& gradient : harness.program().gradients) names.push_back(gradient.name);
  return names;
}

const Model tied([](Graph& graph) {
  Value x = nn::linear("shared", graph.input("x", {4}), 4);
  x = nn::linear("middle", nn::relu(x), 4);
  graph.minimize(weighted_sum(nn::linear("shared", x, 4)));
});

/// Gives eight numbers, and claims any traits.
class Claiming final : public Operation {
 public:
  explicit Claiming(Traits traits, bool per_example = true)
      : traits_(std::move(traits)), per_example_(per_example) {}
  std::string describe() const override { return "mine"; }
  Traits traits() const override { return traits_; }
  std::vector<ValueType> outputs(std::span<const ValueType> /*inputs*/) const override {
    return {{DType::f32, {8}, per_example_}};
  }

 private:
  Traits traits_;
  bool per_example_;
};

void refuses(const std::string& cause, const std::function<void(Graph&)>& forward) {
  CHECK_THROWS_MATCHES(
      build_program(Model(forward), Mode::training), InputError,
      Catch::Predicate<InputError>(
          [&](const InputError& error) { return mentions(cause).match(error.what()); }, cause));
}

}  // namespace

TEST_CASE("the cnn's ReLUs fold into their neighbours, and evaluation has no dropout") {
  const Harness harness(models::cnn({.dropout = 0.4F}), Mode::evaluation);
  CHECK(harness.operations() == Names{"view as [1, 28, 28]", "conv 5x5 padding 2 + bias",
                                      "relu + max pool 2x2 stride 2", "conv 5x5 padding 2 + bias",
                                      "relu + max pool 2x2 stride 2", "relayout",
                                      "reshape to [3136]", "linear + bias + relu", "linear + bias",
                                      "cross-entropy", "top 1", "top 5"});
}

TEST_CASE("a ResNet's sums and ReLUs all fold into its norms, and a GPT's sums into its GEMMs") {
  for (const Model& model : {models::resnet(models::resnet20_size()), models::gpt()}) {
    const Names operations = Harness(model, Mode::evaluation).operations();
    CHECK(std::ranges::count(operations, "relu") + std::ranges::count(operations, "add + relu") ==
          0);
    // The one that remains adds GPT's positions.
    CHECK(std::ranges::count(operations, "add") ==
          std::ranges::count(operations, "embedding (to [1, 64, 128])"));
  }
}

TEST_CASE("a head of many classes is trained a few tokens at a time, with the same gradient") {
  constexpr std::int64_t tokens = 400;
  const bool is_fused = GENERATE(false, true);
  const std::string frozen = GENERATE("", "head", "x");
  // The composition pads an odd number of classes.
  const std::int64_t classes = frozen == "x" ? 90'000 : 90'001;
  CAPTURE(is_fused, frozen);
  const auto model = [=](bool hides_head) {
    return Model([=](Graph& g) {
      const Value x = nn::linear("x", g.input("input", {tokens, 1}), 2);
      const Value logits = nn::linear("head", x, classes, {.bias = false});
      const Value labels = g.labels("y", {tokens});
      g.minimize(nn::cross_entropy(hides_head ? logits * 1 : logits, labels, 0.1F));
    });
  };
  RecordOptions options{.offers = [=](const kernels::Spec& spec) {
    return is_fused || !std::holds_alternative<kernels::LinearCrossEntropy>(spec);
  }};
  if (!frozen.empty()) options.freeze = {frozen};
  Harness chunked(model(false), Mode::training, 1, options);
  Harness whole(model(true), Mode::training, 1, options);
  CHECK(chunked.plan().workspace_bytes() < sizeof(float) * tokens * classes * 6 / 10);
  const Tally ours = chunked.run();
  const Tally theirs = whole.run();
  CHECK(ours.count == theirs.count);
  CHECK(std::abs(ours.sum / theirs.sum - 1) < 1e-6);
  for (const NamedValue& parameter : whole.program().gradients) {
    double apart = 0;
    double size = 0;
    for (std::size_t at = 0; const double value : whole.gradient(parameter.name)) {
      apart += std::pow(value - chunked.gradient(parameter.name)[at++], 2);
      size += value * value;
    }
    CHECK(std::sqrt(apart / size) < 1e-5);
  }
}

TEST_CASE("the CPU offers no fused form of a GPU's, and composes each with the same bits") {
  const Model model =
      GENERATE(models::gpt({11, 8, 16, 2, 1}), models::resnet({{2, 1}, {4, 8}}, {{2, 6, 6}, 4}));
  CHECK_FALSE(cpu::make_device(1)->offers(kernels::PackWeights{}));
  Harness own(model);
  Harness fused(model, Mode::training, harness_batch, {.offers = every_kernel});
  const auto has = [](const Harness& harness, std::string_view end) {
    return std::ranges::any_of(harness.operations(),
                               [&](const std::string& name) { return name.ends_with(end); });
  };
  CHECK_FALSE((has(own, " + add") || has(own, "sums + relu backward")));
  CHECK(has(fused, " + add"));
  CHECK(has(fused, "sums + relu backward") == has(fused, "conv backward weights"));
  CHECK(own.run().sum == fused.run().sum);
  for (const NamedValue& parameter : own.program().gradients)
    CHECK(std::ranges::equal(own.gradient(parameter.name), fused.gradient(parameter.name)));
}

TEST_CASE("frozen parameters leave the backward pass, and so does all that lies before them") {
  const Harness harness(models::cnn(), Mode::training, 1, {.freeze = {"conv?", "fc1.bias"}});
  CHECK(gradient_order(harness) == Names{"fc2.weight", "fc2.bias", "fc1.weight"});
  CHECK(std::ranges::count(harness.operations(), "max pool backward") == 0);
  CHECK_THROWS_WITH(build_program(models::cnn(), Mode::training, {.freeze = {"layer1"}}),
                    mentions("no variable to freeze matches \"layer1\""));
}

TEST_CASE("autocast makes the activations bf16, and no parameter, gradient, statistic or target") {
  const Model model = GENERATE(models::gpt({.layers = 1}), models::resnet(models::resnet20_size()),
                               models::mlp({.objective = {models::Loss::mse}}));
  const auto device = cpu::make_device(1, Precision::bf16);
  const Program program =
      build_program(model, GENERATE(Mode::training, Mode::prediction), RecordOptions{}.on(*device));
  const auto dtype_of_value = [&](ValueId value) { return program.types[value].dtype; };
  for (const ValueId result : program.results()) CHECK(dtype_of_value(result) != DType::bf16);
  for (const Input& input : program.inputs) CHECK(dtype_of_value(input.value) != DType::bf16);

  int casts = 0;
  int wide_followers = 0;
  for (const Node& node : program.nodes) {
    const std::string name = node.operation->describe();
    CAPTURE(name);
    casts += name.starts_with("cast");
    if (name.starts_with("cast") || node.operation->traits().view) continue;
    const ValueType& result = program.types[node.outputs[0]];
    // As in PyTorch, an embedding and its sum with the positions keep the type of the tables.
    // A mean is summed in f32, and mse subtracts targets of f32.
    const bool subtracts = name.find("subtract") != std::string::npos;
    // The first norm reads that sum, and the gradient that reaches it is cast to match.
    const auto is_wide = [&](ValueId value) {
      return program.types[value] == result && result.dtype == DType::f32;
    };
    const bool follows = (name.starts_with("layer norm") || name.ends_with("add gradients")) &&
                         std::ranges::any_of(node.inputs, is_wide);
    wide_followers += follows && result.per_example;
    const bool stays = follows || subtracts || name.starts_with("mean") ||
                       name.starts_with("embedding") || name == "add";
    CHECK((result.dtype == DType::bf16) == (result.per_example && !stays));
    for (const ValueId saved : std::span(node.outputs).subspan(1))
      CHECK(dtype_of_value(saved) != DType::bf16);
    if (subtracts) CHECK(std::ranges::count(node.inputs, program.inputs[1].value) == 1);
  }
  CHECK(casts <= 3);
  CHECK(wide_followers <= 3);
}

TEST_CASE("autocast rounds no input before a norm or pooling, and no huge constant") {
  constexpr float lowest = std::numeric_limits<float>::lowest();
  using Layer = Value (*)(Value);
  const Layer layer = GENERATE(
      Layer([](Value x) { return nn::batch_norm("norm", x); }),
      Layer([](Value x) { return nn::layer_norm("norm", x); }),
      Layer([](Value x) { return nn::max_pool(x, 2); }), Layer([](Value x) {
        return nn::where(nn::linear("fc", x, 4) > 0, nn::linear("fc", x, 4), lowest);
      }),
      Layer([](Value x) {
        const Value mask = nn::constant(x.graph(), Tensor({4}, std::vector{0.F, 0.F, 0.F, lowest}));
        return nn::linear("fc", x, 4) + mask * 1.0F;
      }));
  const Model model([&](Graph& graph) { graph.output("y", layer(graph.input("x", {2, 4, 4}))); });
  const Program program = build_program(model, Mode::prediction, {.autocast = true});
  CHECK_THAT(program.nodes.back().operation->describe(), !mentions("cast"));
}

TEST_CASE("a value with two readers is not fused away") {
  const Model model([](Graph& graph) {
    const Value h = nn::linear("fc", graph.input("x", {4}), 4);
    graph.minimize(weighted_sum(nn::add(nn::relu(h), h)));
  });
  const Names operations = Harness(model, Mode::evaluation).operations();
  REQUIRE(operations.size() == 3);
  CHECK(operations[0] == "linear + bias");
  CHECK(operations[1].ends_with(" + relu + add"));
}

TEST_CASE("training computes no metric and no gradient of the input") {
  const Names operations = Harness(models::cnn()).operations();
  CHECK(std::ranges::count(operations, "top 1") == 0);
  CHECK(std::ranges::count(operations, "conv backward weights") == 2);
  CHECK(std::ranges::count(operations, "conv backward data") == 1);
}

TEST_CASE("a gradient is ready after its last writer, and stays as it is") {
  RecordOptions options;
  if (GENERATE(false, true)) options.offers = every_kernel;
  Harness harness(tied, Mode::training, harness_batch, options);
  const Names order = gradient_order(harness);
  REQUIRE(order == Names{"middle.weight", "middle.bias", "shared.weight", "shared.bias"});
  harness.run();
  REQUIRE(harness.when_ready().size() == order.size());
  for (std::size_t i = 0; i < order.size(); ++i) {
    CHECK(std::ranges::equal(harness.when_ready()[i], harness.gradient(order[i])));
  }
}

TEST_CASE("an empty batch gives zero sums, and still calls every gradient ready") {
  Harness harness(models::cnn({.input = {1, 8, 8}, .dropout = 0.4F}), Mode::training, 0);
  const Tally loss = harness.run();
  CHECK(loss.sum == 0);
  CHECK(loss.count == 0);
  REQUIRE(harness.when_ready().size() == 8);
  for (const std::vector<float>& gradient : harness.when_ready()) {
    CHECK(std::ranges::count(gradient, 0.0F) == std::ssize(gradient));
  }
}

TEST_CASE("a parameter that the loss does not depend on gets no gradient") {
  const Model model([](Graph& graph) {
    const Value x = graph.input("x", {4});
    nn::linear("unused", x, 2);
    graph.minimize(weighted_sum(nn::linear("fc", x, 2, {.bias = false})));
  });
  CHECK(gradient_order(Harness(model)) == Names{"fc.weight"});
}

TEST_CASE("evaluating a deep chain takes the memory of two layers") {
  const auto workspace_of = [](int layers) {
    const Model chain([layers](Graph& graph) {
      Value x = graph.input("x", {64});
      for (int i = 0; i < layers; ++i) x = nn::relu(nn::linear(std::to_string(i), x, 64));
      graph.minimize(weighted_sum(x));
    });
    return Harness(chain, Mode::evaluation, 16).plan().workspace_bytes();
  };
  CHECK(workspace_of(20) == workspace_of(2));
}

TEST_CASE("blocks that live at the same time never share a byte") {
  for (int seed = 0; seed < 50; ++seed) {
    const Random random(seed, Purpose::named("blocks"));
    std::vector<Block> blocks;
    for (std::int64_t i = 0; i < 40; ++i) {
      const std::size_t first = random.below(30, 3 * i);
      blocks.push_back({static_cast<std::size_t>(1 + random.below(3000, 3 * i + 1)), first,
                        first + random.below(10, 3 * i + 2)});
    }
    const std::size_t total = place_blocks(blocks);
    int faults = 0;
    // Each block lies at 0, or on top of one that lives at the same time.
    for (const Block& a : blocks) {
      faults += a.offset > 0 && std::ranges::none_of(blocks, [&](const Block& b) {
                  return a.first <= b.last && b.first <= a.last && b.offset + b.bytes <= a.offset &&
                         a.offset < b.offset + b.bytes + Buffer::alignment;
                });
    }
    for (const Block& a : blocks) {
      faults += a.offset % Buffer::alignment != 0 || a.offset + a.bytes > total;
      for (const Block& b : blocks) {
        faults += &a != &b && a.first <= b.last && b.first <= a.last &&
                  a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes;
      }
    }
    CHECK(faults == 0);
  }
}

TEST_CASE("a block borrows only the bytes of gradients, and only until they are written") {
  constexpr std::size_t end_of_time = 40;
  const Buffer arena = Buffer::host(4 << 20);
  int borrowers = 0;
  for (int seed = 0; seed < 50; ++seed) {
    const Random random(seed, Purpose::named("borrowing"));
    std::int64_t draws = 0;
    const auto below = [&](std::uint32_t limit) -> std::size_t {
      return random.below(limit, draws++);
    };
    std::vector<Block> gradients;
    for (std::byte* next = arena.data() + 64 * below(4); gradients.size() < 20;) {
      gradients.push_back(
          {4 + 4 * below(20000), 20 + gradients.size(), end_of_time, next, 0, true});
      next += gradients.back().bytes + (below(4) == 0 ? 4 + 4 * below(15) : 0);
    }
    std::vector<Block> blocks = gradients;
    while (blocks.size() < 50) {
      const std::size_t first = below(20);
      blocks.push_back({1 + below(100000), first, first + below(20)});
    }
    place_blocks(blocks);

    const auto common_bytes = [](const Block& a, const Block& b) {
      auto* const from_a = static_cast<std::byte*>(a.address);
      auto* const from_b = static_cast<std::byte*>(b.address);
      return std::max<std::ptrdiff_t>(
          0, std::min(from_a + a.bytes, from_b + b.bytes) - std::max(from_a, from_b));
    };
    std::erase_if(blocks, [](const Block& block) { return block.address == nullptr; });
    int faults = 0;
    for (const Block& a : std::span(blocks).subspan(gradients.size())) {
      ++borrowers;
      std::size_t borrowed = 0;
      for (const Block& gradient : gradients) borrowed += common_bytes(a, gradient);
      faults += borrowed != a.bytes;
      faults += (static_cast<std::byte*>(a.address) - arena.data()) % Buffer::alignment != 0;
      for (const Block& b : blocks) {
        faults += &a != &b && a.first <= b.last && b.first <= a.last && common_bytes(a, b) > 0;
      }
    }
    CHECK(faults == 0);
  }
  CHECK(borrowers > 500);
}

TEST_CASE("a result of data alone needs no backward rule, also within a chain that has one") {
  const Model model([](Graph& graph) {
    const Value target = 2 * graph.input("x", {8});
    const Value product = target * graph.parameter("w", {8});
    const Value opaque = graph.apply(std::make_shared<Claiming>(Traits{}), {target})[0];
    graph.minimize(weighted_sum(product + opaque));
  });
  CHECK(build_program(model, Mode::training).gradients.size() == 1);
}

TEST_CASE("a recurrence of many steps is recorded, fused and planned") {
  constexpr std::int64_t steps = 300;
  const Model model([](Graph& graph) {
    Value state = graph.input("start", {4});
    std::vector<Value> states;
    for (const Value x : nn::chunk(graph.input("x", {4 * steps}), steps, 0)) {
      const Value gate = nn::sigmoid(nn::linear("gate", state, 4) + x);
      states.push_back(state = gate * nn::flip(state, 0) + (1 - gate) * nn::tanh(x));
    }
    graph.minimize(weighted_sum(nn::stack(states, 0)));
  });
  const Harness harness(model);
  const Names operations = harness.operations();
  CHECK(std::ranges::count(operations, "linear + bias + residual") == steps);
  CHECK(std::ssize(operations) < 30 * steps);
}

TEST_CASE("a shape error names the operation, both shapes and the layers") {
  const auto names = [](const std::string& message, const std::function<void(Value, Value)>& use) {
    const auto forward = [&](Graph& g) {
      const Value x = g.input("x", {2, 4});
      use(nn::relu(nn::linear("left", x, 3)), nn::linear("right", x, 5));
    };
    refuses(message, forward);
    refuses(
        "f32 [2, 3] comes from the layer \"left\". The f32 [2, 5] comes from the layer \"right\"",
        forward);
  };
  names("subtract: the shapes [2, 3] and [2, 5] do not fit", [](Value a, Value b) { a - b; });
  names("matmul: [2, 3] cannot multiply [2, 5]", nn::matmul);
  names("concatenate: the shapes [2, 3] and [2, 5] differ in more than axis 0",
        [](Value a, Value b) {
          nn::concatenate({a, b}, 0);
        });
  names("stack: the shapes [2, 3] and [2, 5] differ", [](Value a, Value b) {
    nn::stack({a, b}, 0);
  });
  names("names axes of different sizes alike. The operands are [2, 3] and [2, 5]",
        [](Value a, Value b) { nn::einsum("ij,ij->i", a, b); });
}

TEST_CASE("a primitive refuses arguments that it cannot take") {
  const auto on_matrix = [](const std::string& cause, const std::function<void(Value)>& use) {
    refuses(cause, [&](Graph& g) { use(g.input("x", {2, 3})); });
  };
  on_matrix("sum: the shape [2, 3] has no axis 2", [](Value x) { nn::sum(x, 2); });
  on_matrix("mean: expected one or more different axes", [](Value x) { nn::mean(x, {1, -1}); });
  on_matrix("have too few elements", [](Value x) { nn::var(x, 0, false, 2); });
  on_matrix("and: expected booleans (u8), found f32", [](Value x) { x&(x > 0); });
  on_matrix("found only numbers", [](Value) { nn::maximum(1, 2); });
  on_matrix("cast: a value holds f32, i32 or booleans", [](Value x) { nn::cast(x, DType::f64); });
  on_matrix("takes no arithmetic", [](Value x) { 2 * weighted_sum(x); });
  on_matrix("no size in place of -1", [](Value x) { nn::reshape(x, {4, -1}); });
  on_matrix("does not name each axis", [](Value x) { nn::permute(x, {0, 0}); });
  on_matrix("[2, 3] does not broadcast to [3]", [](Value x) { nn::expand(x, {3}); });
  on_matrix("has no part from 2 to 4", [](Value x) { nn::slice(x, 1, {2, 4}); });
  on_matrix("does not divide into 2", [](Value x) { nn::chunk(x, 2, 1); });
  on_matrix("too short", [](Value x) { nn::pad(x, {3, 0}, nn::PadMode::reflect); });
  on_matrix("gather: expected indices (i32)", [](Value x) { nn::gather(x, 0, x); });
  on_matrix("none for the batch", [](Value x) { nn::einsum("bij,bij->b", x, x); });
  on_matrix("repeats a letter", [](Value x) { nn::einsum("ii,ij->j", x, x); });
  on_matrix("is not of the form", [](Value x) { nn::einsum("ij", x, x); });
}

TEST_CASE("a model that mixes examples is refused") {
  refuses("the model mixes examples: \"mine\" sums over the batch", [](Graph& g) {
    const Value x = nn::linear("fc", g.input("x", {4}), 8);
    g.minimize(weighted_sum(x - g.apply(std::make_shared<Claiming>(Traits{}, false), {x})[0]));
  });
}

TEST_CASE("a faulty model is refused with its cause") {
  refuses("has no loss", [](Graph& g) { g.input("x", {4}); });
  refuses("depends on no variable", [](Graph& g) { g.minimize(weighted_sum(g.input("x", {4}))); });
  refuses("not a sum and its count", [](Graph& g) { g.minimize(g.input("x", {4})); });
  refuses("never set", [](Graph&) { nn::relu({}); });
  refuses("operation that is null", [](Graph& g) { g.apply(nullptr, {}); });
  const auto claiming = [](const Traits& traits) {
    return [=](Graph& g) { g.apply(std::make_shared<Claiming>(traits), {g.input("x", {4})}); };
  };
  refuses("mine is a view", claiming({.view = true}));
  refuses("mine overwrites input 1", claiming({.overwrites = {1}}));
  refuses("two inputs called \"x\"",
          [](Graph& g) { nn::add(g.input("x", {1}), g.input("x", {1})); });
  refuses("fc.weight is used as [2, 4] and as [3, 2]",
          [](Graph& g) { nn::linear("fc", nn::linear("fc", g.input("x", {4}), 2), 3); });
  refuses("conv: expected an image [channels, height, width], found [784]",
          [](Graph& g) { nn::conv2d("conv", g.input("x", {784}), {.channels = 2}); });
  refuses("a window of [5, 5] does not fit an image of [1, 3, 3]", [](Graph& g) {
    nn::max_pool(g.input("x", {1, 3, 3}), 5);
  });
  refuses("logits of [5, 3] need labels of i32 [5], not i32 []", [](Graph& g) {
    nn::cross_entropy(g.input("x", {5, 3}), g.labels("y"));
  });
}

}  // namespace lockstep::test
