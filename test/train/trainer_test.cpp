// Catch2's assertions are not thread-safe, so ranks hand their results to the main thread.
#include <cmath>
#include <limits>

#include "runtime/context.hpp"
#include "step/replica.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

constexpr optim::Sgd sgd_with_momentum{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.01};

struct Outcome {
  TensorMap before;
  TensorMap after;
  StepResult last;
  Evaluation evaluation;
};

/// Batches of 11, 11 and 2: the last leaves ranks empty.
Outcome train_tiny(int ranks, const TrainerOptions& options, std::int64_t steps = 6,
                   const optim::Optimizer& optimizer = sgd_with_momentum) {
  Outcome outcome;
  on_ranks(ranks, [&](Strategy& strategy) {
    Trainer trainer(strategy, tiny_model(), optimizer, options);
    Outcome mine{trainer.variables()};
    mine.last = train_steps(trainer, tiny_data(24), 11, steps);
    mine.after = trainer.variables();
    mine.evaluation = trainer.evaluate(tiny_data(23), 7);
    trainer.check_replicas();
    if (strategy.rank() == ranks - 1) outcome = mine;
  });
  return outcome;
}

/// One step on a single example, given as it is.
StepResult step_on(Trainer& trainer, float pixel, std::int32_t label) {
  const std::vector<float> image(72, pixel);
  const std::vector<std::int64_t> ids{7};
  return trainer.step({{{DType::f32, {1, 2, 6, 6}, image.data()}, {DType::i32, {1}, &label}}, ids});
}

/// Passes its first input on, and adds 1 to its second where it runs: what faulty memory might do.
class Corrupt final : public Operation, public Kernel {
 public:
  explicit Corrupt(bool active) : active_(active) {}
  std::string describe() const override { return "corrupt"; }
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0]};
  }
  void backward(Backward& /*pass*/) const override {}
  std::unique_ptr<Kernel> cpu_kernel(const Operands& /*operands*/) const override {
    return std::make_unique<Corrupt>(active_);
  }
  void run(const Launch& launch) override {
    *launch.output(0) = *launch.input(0);
    if (active_) *const_cast<float*>(launch.input(1)) += 1;  // NOLINT(*-const-cast)
  }

 private:
  bool active_;
};

}  // namespace

TEST_CASE("ranks and micro-batches change the training by rounding only") {
  const Outcome one = train_tiny(1, {});
  const auto [ranks, micro_batch] =
      GENERATE(table<int, int>({{1, 4}, {2, 0}, {2, 1}, {3, 0}, {3, 3}, {5, 2}, {13, 0}}));
  CAPTURE(ranks, micro_batch);
  const Outcome many = train_tiny(ranks, {.micro_batch = micro_batch});
  CHECK(many.before == one.before);
  CHECK(distance(many.after, one.after) <= 2e-3 * distance(one.after, one.before));
  CHECK(many.last.examples == 2);
  CHECK(many.last.loss == Approx(one.last.loss).epsilon(1e-4));
  CHECK(many.evaluation.examples == 23);
  CHECK(many.evaluation.metrics.at("loss") ==
        Approx(one.evaluation.metrics.at("loss")).epsilon(1e-4));
  CHECK(many.evaluation.metrics.at("accuracy") == one.evaluation.metrics.at("accuracy"));
}

TEST_CASE("a run repeats bit for bit, and another seed does not") {
  const optim::AdamW adam;
  CHECK(train_tiny(3, {.micro_batch = 3}, 6, adam).after ==
        train_tiny(3, {.micro_batch = 3}, 6, adam).after);
  CHECK(train_tiny(1, {.seed = 1}).before != train_tiny(1, {}).before);
}

TEST_CASE("LARS and LAMB do not depend on the ranks either") {
  for (const optim::Optimizer& optimizer :
       {optim::Optimizer(optim::Lars{.lr = 10, .weight_decay = 0.01, .trust = 0.002}),
        {optim::Lamb{.epsilon = 1e-3}}}) {
    const Outcome one = train_tiny(1, {.clip_norm = 0.1}, 3, optimizer);
    const Outcome three = train_tiny(3, {.clip_norm = 0.1}, 3, optimizer);
    CHECK(distance(three.after, one.after) < 2e-3 * distance(one.after, one.before));
  }
}

TEST_CASE("ranks with 1 and 7 counted targets give the gradient of the mean over 8") {
  // With zero logits for 2 classes, a target of class c has the bias gradient 1/2 - [class is c].
  const Model model([](Graph& graph) {
    const Value logits = nn::add(graph.input("x", {7, 2}), graph.parameter("bias", {2}));
    graph.minimize(nn::cross_entropy(logits, graph.labels("y", {7})));
  });
  Outcome outcome;
  on_ranks(2, [&](Strategy& strategy) {
    const std::vector<float> zeros(14);
    const std::vector<std::int64_t> ids{strategy.rank()};
    std::vector<std::int32_t> labels(7, 1);
    if (strategy.rank() == 0) labels = {-100, -100, 0, -100, -100, -100, -100};
    Trainer trainer(strategy, model, optim::Sgd{.lr = 1});
    const StepResult result = trainer.step(
        {{{DType::f32, {1, 7, 2}, zeros.data()}, {DType::i32, {1, 7}, labels.data()}}, ids});
    if (strategy.rank() == 0) outcome = {.after = trainer.variables(), .last = result};
  });
  CHECK(outcome.last.targets == 8);
  // The mean of the ranks' means would leave both at 0.
  CHECK(outcome.after.at("bias").values<float>()[0] == Approx(1.0 / 8 - 0.5));
  CHECK(outcome.after.at("bias").values<float>()[1] == Approx(7.0 / 8 - 0.5));
}

TEST_CASE("a plan that cannot fit is refused, with a micro-batch that does") {
  // 256 MiB of activations an example, and a TiB for the batch.
  const Model wide([](Graph& graph) {
    const Value x = nn::linear("wide", graph.input("x", {4096, 1}), 16384);
    graph.minimize(nn::cross_entropy(nn::mean(x, 0), graph.labels("y")));
  });
  const auto plan = [&](std::int64_t micro_batch) {
    std::string text;
    on_ranks(1, [&](Strategy& strategy) {
      try {
        text =
            Trainer(strategy, wide, sgd_with_momentum, {.micro_batch = micro_batch}).plan(1 << 12);
      } catch (const InputError& error) {
        text = error.what();
      }
    });
    return text;
  };
  const std::string refusal = plan(0);
  const std::string advice = "Add `TrainerOptions::micro_batch = ";
  REQUIRE_THAT(refusal, mentions("4,096 examples at once") && mentions(advice));
  CHECK_THAT(plan(std::stoll(refusal.substr(refusal.find(advice) + advice.size()))),
             mentions("[4096, 16384]") && mentions("32,768") && mentions("planned memory"));
}

TEST_CASE("clipping bounds the mean gradient of all ranks") {
  const Outcome free = train_tiny(3, {}, 1, optim::Sgd{.lr = 1});
  CHECK(distance(free.after, free.before) == Approx(free.last.gradient_norm).epsilon(1e-4));
  const double limit = free.last.gradient_norm / 4;
  const Outcome clipped = train_tiny(3, {.clip_norm = limit}, 1, optim::Sgd{.lr = 1});
  CHECK(distance(clipped.after, clipped.before) == Approx(limit).epsilon(1e-4));
  CHECK(train_tiny(3, {.clip_norm = 8 * limit}, 1, optim::Sgd{.lr = 1}).after == free.after);
}

TEST_CASE("a step with a NaN on one rank, or with no target, changes nothing anywhere") {
  const bool poisoned = GENERATE(true, false);
  const auto after = [&](bool with_bad_step) {
    Outcome outcome;
    on_ranks(2, [&](Strategy& strategy) {
      Trainer trainer(strategy, tiny_model(), optim::AdamW{});
      const float pixel =
          poisoned && strategy.rank() == 1 ? std::numeric_limits<float>::quiet_NaN() : 1;
      const StepResult bad =
          with_bad_step ? step_on(trainer, pixel, poisoned ? 0 : -1) : StepResult{};
      step_on(trainer, 0.5F, 2);
      if (strategy.rank() == 0) outcome = {.after = trainer.variables(), .last = bad};
    });
    return outcome;
  };
  const Outcome disturbed = after(true);
  CHECK(disturbed.last.skipped);
  CHECK(disturbed.after == after(false).after);
}

TEST_CASE("replicas that differ are found, by variable and rank") {
  const auto job = [](Strategy& strategy) {
    const Model model([&](Graph& graph) {
      const Value x = graph.apply(std::make_shared<Corrupt>(strategy.rank() == 0),
                                  {graph.input("x", {1}), graph.parameter("fc.bias", {2})})[0];
      graph.minimize(nn::cross_entropy(nn::linear("fc", x, 2), graph.labels("y")));
    });
    Trainer trainer(strategy, model, sgd_with_momentum);
    trainer.check_replicas();
    train_steps(trainer, data::from_tensors({DType::f32, {3, 1}}, {DType::i32, {3}}), 3, 1);
    trainer.check_replicas();
  };
  CHECK_THROWS_WITH(on_ranks(3, job),
                    mentions("fc.bias on rank 0 (") && mentions("that on rank 1"));
}

TEST_CASE("ranks with different models or options are refused before step 1") {
  const auto refusal = [](float dropout, double lr, std::uint64_t seed) {
    on_ranks(3, [&](Strategy& strategy) {
      const bool odd = strategy.rank() == 2;
      const Trainer trainer(strategy, tiny_model(odd ? dropout : 0.5F), optim::Sgd{odd ? lr : 1},
                            {.seed = odd ? seed : 0});
    });
  };
  CHECK_NOTHROW(refusal(0.5F, 1, 0));
  CHECK_THROWS_WITH(refusal(0.25F, 1, 0), mentions("dropout 0.5") && mentions("dropout 0.25"));
  CHECK_THROWS_WITH(refusal(0.5F, 2, 0), mentions("the optimizer") && mentions("rank 2"));
  CHECK_THROWS_AS(refusal(0.5F, 1, 9), InputError);
}

TEST_CASE("a batch that does not fit the model never reaches a kernel") {
  const auto with_trainer = [](const std::function<void(Trainer&)>& body) {
    on_ranks(1, [&](Strategy& strategy) {
      Trainer trainer(strategy, tiny_model(), sgd_with_momentum);
      body(trainer);
    });
  };
  CHECK_THROWS_WITH(with_trainer([](Trainer& trainer) { step_on(trainer, 0, 4); }),
                    "example 7 has 4 in \"label\", and the model takes 0 to 3.");
  const data::Dataset flat = data::from_tensors({DType::f32, {3, 72}}, {DType::i32, {3}});
  CHECK_THROWS_WITH(with_trainer([&](Trainer& trainer) { train_steps(trainer, flat, 3, 1); }),
                    mentions("must be f32 [3, 2, 6, 6], not f32 [3, 72]"));
  CHECK_THROWS_WITH(with_trainer([&](Trainer& trainer) { trainer.evaluate(flat, 3); }),
                    mentions("is f32 [72], and the model takes f32 [2, 6, 6]"));
}

TEST_CASE("saved weights start another run, unless they do not fit") {
  const TempDir folder;
  TensorMap weights = train_tiny(1, {}).after;
  const auto start_from = [&] {
    io::write_safetensors(folder / "init.safetensors", weights);
    return train_tiny(2, {.init = folder / "init.safetensors"}, 1).before;
  };
  CHECK(start_from() == weights);
  weights["conv.bias"] = Tensor({5}, std::vector<float>(5, std::numeric_limits<float>::infinity()));
  CHECK_THROWS_WITH(start_from(), mentions("conv.bias holds a NaN or an infinity"));
  weights["conv.bias"] = Tensor(DType::f32, {6});
  CHECK_THROWS_WITH(start_from(), mentions("conv.bias is [6] there, and [5] in the model"));
  weights.erase("conv.bias");
  weights["other"] = Tensor();
  CHECK_THROWS_WITH(start_from(), mentions("lacks conv.bias, and has instead other"));
}

TEST_CASE("buckets tile the arena, and end between variables") {
  // The least bucket has 16,384 floats, and backward finishes the last layer first.
  const Model model([](Graph& graph) {
    Value x = graph.input("x", {128});
    x = nn::linear("a", x, 5, {.bias = false});
    x = nn::linear("b", x, 4000, {.bias = false});
    x = nn::linear("c", x, 4, {.bias = false});
    x = nn::linear("d", x, 101, {.bias = false});
    graph.minimize(nn::cross_entropy(x, graph.labels("label")));
  });
  const Program program = build_program(model, Mode::training);
  std::vector<std::array<std::int64_t, 3>> found;
  on_ranks(1, [&](Strategy& strategy) {
    Replica replica(*strategy.context().device, program, {});
    for (const auto& [elements, gradients, statistics] : cut_buckets(replica.parameters())) {
      found.push_back({elements.begin, elements.end, static_cast<std::int64_t>(gradients)});
    }
  });
  CHECK(found == decltype(found){{0, 16'416, 2}, {16'416, 36'416, 3}, {36'416, 37'056, 4}});
}

TEST_CASE("threads follow the affinity mask and the ranks that share it") {
  const auto threads = [](const std::vector<Placement>& placements) {
    std::vector<int> counts;
    for (std::size_t rank = 0; rank < placements.size(); ++rank) {
      counts.push_back(fair_threads(placements, rank));
    }
    return counts;
  };
  const Placement six{"a", {0, 1, 2, 3, 4, 5}};
  CHECK(threads({six}) == std::vector{6});
  CHECK(threads({six, six, six}) == std::vector{2, 2, 2});
  CHECK(threads({six, six, six, six}) == std::vector{1, 1, 1, 1});
  CHECK(threads({six, {"b", six.cores}}) == std::vector{6, 6});
  CHECK(threads({six, {"a", {4, 5}}}) == std::vector{5, 1});
  CHECK(threads({{"a", {0}}, {"a", {0}}}) == std::vector{1, 1});
}

}  // namespace lockstep::test
