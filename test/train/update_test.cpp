// How ranks share a step's update, and what travels with it.
#include <cmath>
#include <limits>

#include "device/delayed_device.hpp"
#include "support/catch.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

/// Several buckets, running statistics, and variables that end in mid-line.
Model normed_model() {
  return Model([](Graph& graph) {
    Value x = nn::conv2d("conv", graph.input("image", {2, 6, 6}), {.channels = 5, .padding = 1});
    x = nn::flatten(nn::relu(nn::batch_norm("norm", x)));
    x = nn::relu(nn::linear("second", nn::relu(nn::linear("first", x, 131)), 127));
    graph.minimize(nn::cross_entropy(nn::linear("head", x, 4), graph.labels("label")));
  });
}

const std::array<optim::Optimizer, 4> all_optimizers{
    optim::Sgd{.lr = 0.05, .momentum = 0.9, .weight_decay = 0.01},
    optim::AdamW{.lr = 1e-3, .epsilon = 1e-3}, optim::Lars{.lr = 1, .weight_decay = 0.01},
    optim::Lamb{.lr = 1e-2, .epsilon = 1e-3}};

/// The state after some steps, from `start` if that has any.
TensorMap train_normed(int ranks, const optim::Optimizer& optimizer, const TrainerOptions& options,
                       std::int64_t steps, const TensorMap& start = {}, bool delayed = false) {
  TensorMap state;
  run_on_threads(ranks, [&](Communicator& communicator) {
    Strategy strategy = delayed ? strategy_on(communicator, make_delayed_device())
                                : Strategy(communicator, {.device = DeviceKind::cpu, .threads = 1});
    Trainer trainer(strategy, normed_model(), optimizer, options);
    if (!start.empty()) trainer.restore(communicator.rank() == 0 ? start : TensorMap());
    train_steps(trainer, tiny_data(24), 12, steps);
    trainer.check_replicas();
    TensorMap own = trainer.state();
    if (communicator.rank() == 0) state = std::move(own);
  });
  return state;
}

/// One example, whose first pixel is `pixel`.
struct OneExample {
  explicit OneExample(float pixel) {
    for (std::size_t index = 1; index < image.size(); ++index)
      image[index] = std::sin(static_cast<float>(index));
    image[0] = pixel;
  }
  data::Batch batch() const {
    return {{{DType::f32, {1, 2, 6, 6}, image.data()}, {DType::i32, {1}, &label}}, {&id, 1}};
  }

  std::array<float, 72> image{};
  std::int32_t label = 1;
  std::int64_t id = 0;
};

}  // namespace

TEST_CASE("a sharded update gives the replicated one's weights and state") {
  const optim::Optimizer& optimizer = all_optimizers.at(GENERATE(0, 1, 2, 3));
  const int ranks = GENERATE(2, 5);
  CAPTURE(optimizer.index(), ranks);
  const TensorMap start = train_normed(1, optimizer, {}, 0);
  const TensorMap replicated =
      train_normed(ranks, optimizer, {.clip_norm = 0.5, .update = UpdateMode::replicated}, 3);
  const TensorMap sharded =
      train_normed(ranks, optimizer, {.clip_norm = 0.5, .update = UpdateMode::sharded}, 3);
  // The counters of steps would make any distance look small.
  TensorMap floats = replicated;
  std::erase_if(floats, [](const auto& entry) { return entry.second.dtype() != DType::f32; });
  CHECK(distance(replicated, sharded) < 1e-4 * distance(floats, start));
}

TEST_CASE("a device that runs behind the host shards to the CPU's bits") {
  const TrainerOptions options{.clip_norm = 0.5, .update = UpdateMode::sharded};
  CHECK(train_normed(2, all_optimizers[3], options, 3, {}, true) ==
        train_normed(2, all_optimizers[3], options, 3));
}

TEST_CASE("sharding divides the optimizer's memory among the ranks") {
  const auto planned = [](UpdateMode update) {
    std::string summary;
    on_ranks(4, [&](Strategy& strategy) {
      Trainer trainer(strategy, normed_model(), optim::AdamW{}, {.update = update});
      const std::string own = trainer.plan(4);
      if (strategy.rank() == 0) summary = own;
    });
    return summary;
  };
  CHECK_THAT(planned(UpdateMode::replicated), mentions("optimizer 322"));
  CHECK_THAT(planned(UpdateMode::sharded), mentions("optimizer 81"));
}

TEST_CASE("the state moves between rank counts and ways to update") {
  const optim::Optimizer& adam = all_optimizers[1];
  const TrainerOptions sharded{.update = UpdateMode::sharded};
  const TensorMap saved = train_normed(3, adam, sharded, 2);
  CHECK(saved.at("optimizer/steps").values<std::int64_t>()[0] == 2);
  CHECK(train_normed(2, adam, {.update = UpdateMode::replicated}, 0, saved) == saved);
  CHECK(train_normed(4, adam, sharded, 0, saved) == saved);

  // Both take the first batches again, but only one has ever stopped.
  TensorMap unbroken;
  on_ranks(3, [&](Strategy& strategy) {
    Trainer trainer(strategy, normed_model(), adam, sharded);
    for (int half = 0; half < 2; ++half) train_steps(trainer, tiny_data(24), 12, 2);
    TensorMap own = trainer.state();
    if (strategy.rank() == 0) unbroken = std::move(own);
  });
  CHECK(train_normed(3, adam, sharded, 2, saved) == unbroken);

  CHECK_THROWS_WITH(train_normed(2, all_optimizers[0], {}, 0, saved),
                    mentions("lacks optimizer/velocity/"));
  CHECK_THROWS_WITH(train_normed(2, optim::Sgd{.momentum = 0}, {}, 0, saved),
                    mentions("has optimizer/mean/"));
}

TEST_CASE("flags reach all ranks, and one rank's veto leaves the state untouched") {
  std::array<std::array<StepResult, 2>, 3> results;
  std::array<TensorMap, 2> states;
  const UpdateMode update = GENERATE(UpdateMode::replicated, UpdateMode::sharded);
  on_ranks(3, [&](Strategy& strategy) {
    Trainer trainer(strategy, normed_model(), optim::AdamW{}, {.update = update});
    const OneExample example(1);
    const auto flags = std::to_array<std::uint16_t>({0, 0x8001, 0x0003}).at(strategy.rank());
    for (const int step : {0, 1}) {
      const StepOptions options =
          step == 0 ? StepOptions{.flags = flags} : StepOptions{.veto = strategy.rank() == 2};
      results.at(strategy.rank()).at(step) = trainer.step(example.batch(), options);
      TensorMap state = trainer.state();
      if (strategy.rank() == 0) states.at(step) = std::move(state);
    }
  });
  for (const auto& [flagged, vetoed] : results) {
    CHECK(flagged.flags == 0x8003);
    CHECK_FALSE((flagged.skipped || flagged.vetoed));
    CHECK(vetoed.flags == 0);
    CHECK((vetoed.skipped && vetoed.vetoed && vetoed.non_finite_ranks.empty()));
  }
  CHECK(states[0] == states[1]);
}

TEST_CASE("a gradient that is not finite is traced to its rank, also through batch norm") {
  const TrainerOptions options{.batch_norm = GENERATE(BatchNorm::sync, BatchNorm::local),
                               .update = GENERATE(UpdateMode::replicated, UpdateMode::sharded)};
  std::array<StepResult, 4> results;
  std::array<TensorMap, 2> states;
  on_ranks(4, [&](Strategy& strategy) {
    Trainer trainer(strategy, normed_model(), optim::Lamb{}, options);
    for (const int step : {0, 1}) {
      const bool poisoned = step == 1 && strategy.rank() % 2 == 1;
      const OneExample example(poisoned ? std::numeric_limits<float>::infinity() : 1);
      results.at(strategy.rank()) = trainer.step(example.batch());
      TensorMap state = trainer.state();
      if (strategy.rank() == 0) states.at(step) = std::move(state);
    }
  });
  for (const StepResult& result : results) {
    CHECK(result.skipped);
    CHECK(result.non_finite_ranks == std::vector{1, 3});
  }
  CHECK(states[0] == states[1]);
}

}  // namespace lockstep::test
