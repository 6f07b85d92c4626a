#include <cmath>
#include <limits>

#include "support/catch.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

/// Normalizes one number, so that the statistics can be worked out by hand.
const Model scalar_model([](Graph& graph) {
  const Value x = nn::batch_norm("norm", graph.input("x", {1}), {.momentum = 0.5F});
  graph.minimize(nn::cross_entropy(nn::linear("head", x, 2), graph.labels("y")));
});

struct Running {
  float mean = 0;
  float variance = 0;
  std::int64_t steps = 0;
};

/// The running statistics after one step in which each rank has the given numbers.
Running after_step(const std::vector<std::vector<float>>& by_rank, const TrainerOptions& options) {
  TensorMap variables;
  on_ranks(static_cast<int>(by_rank.size()), [&](Strategy& strategy) {
    const std::vector<float>& x = by_rank[strategy.rank()];
    const std::vector<std::int32_t> labels(x.size());
    const std::vector<std::int64_t> ids(x.size());
    Trainer trainer(strategy, scalar_model, optim::Sgd{}, options);
    trainer.step(
        {{{DType::f32, {std::ssize(x), 1}, x.data()}, {DType::i32, {std::ssize(x)}, labels.data()}},
         ids});
    trainer.check_replicas();
    if (strategy.rank() == 0) variables = trainer.variables();
  });
  return {variables.at("norm.running_mean").values<float>()[0],
          variables.at("norm.running_var").values<float>()[0],
          variables.at("norm.num_batches_tracked").values<std::int64_t>()[0]};
}

/// From 0 and 1, the running statistics move half way.
void check_moved_to(const Running& running, double mean, double variance) {
  CHECK(running.mean == Approx(mean / 2));
  CHECK(running.variance == Approx((1 + variance) / 2));
  CHECK(running.steps == 1);
}

}  // namespace

TEST_CASE("sync takes the statistics of the global batch, however it is shared out") {
  check_moved_to(after_step({{0, 2, 4, 10, 14}}, {}), 6, 34);
  check_moved_to(after_step({{0, 2, 4}, {}, {10}, {14}}, {}), 6, 34);
}

TEST_CASE("local averages the micro-batches' statistics by their examples, once a step") {
  const double variance = (3 * 4 + 2 * 8) / 5.0;
  check_moved_to(after_step({{0, 2, 4}, {}, {10, 14}}, {.batch_norm = BatchNorm::local}), 6,
                 variance);
  check_moved_to(after_step({{0, 2, 4, 10, 14}, {}}, {.micro_batch = 3}), 6, variance);
}

TEST_CASE("sync is refused over several micro-batches, and not over one") {
  const TrainerOptions options{.micro_batch = 3, .batch_norm = BatchNorm::sync};
  check_moved_to(after_step({{0, 2, 4}, {10, 14}}, options), 6, 34);
  CHECK_THROWS_WITH(after_step({{0, 2, 4, 10}, {14}}, options),
                    mentions("batch_norm = BatchNorm::local"));
}

TEST_CASE("a skipped step and a frozen layer leave the running statistics as they are") {
  for (const Running& running : {after_step({{1, 2}, {std::numeric_limits<float>::infinity()}}, {}),
                                 after_step({{1, 2}, {3}}, {.freeze = {"norm"}})}) {
    CHECK(running.mean == 0);
    CHECK(running.variance == 1);
    CHECK(running.steps == 0);
  }
}

TEST_CASE("resnet20 with sync trains on 3 ranks as on 1") {
  const auto train = [](int ranks, std::int64_t steps) {
    TensorMap variables;
    on_ranks(ranks, [&](Strategy& strategy) {
      Trainer trainer(strategy, models::resnet(models::resnet20_size(), {{2, 6, 6}, 4}),
                      optim::Sgd{});
      if (steps > 0) train_steps(trainer, tiny_data(23), 23, steps);
      if (strategy.rank() == 0) variables = trainer.variables();
    });
    std::erase_if(variables, [](const auto& one) { return !one.first.ends_with("weight"); });
    return variables;
  };
  const TensorMap one = train(1, 1);
  CHECK(distance(train(3, 1), one) < 2e-3 * distance(one, train(1, 0)));
}

}  // namespace lockstep::test
