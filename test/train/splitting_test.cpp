// What the way to split the work does to the result: exact sums, unequal shares, local SGD and
// unlike ranks.
#include <cmath>
#include <limits>

#include "cpu/cpu_device.hpp"
#include "device/delayed_device.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"
#include "train/balancer.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

Model resnet() {
  return models::resnet({{1}, {4}}, {.input = {2, 6, 6}, .classes = 4, .dropout = 0.2F});
}

/// Every kind of convolution, pooling and resizing, on an image that it also reads as a volume and
/// as a signal.
Model spatial_network() {
  return Model([](Graph& graph) {
    Value x = nn::conv2d("image", graph.input("input", {2, 6, 6}),
                         {.channels = 16,
                          .kernel = {2, 3},
                          .padding = nn::Padding::same(),
                          .dilation = 2,
                          .padding_mode = nn::PadMode::circular});
    x = nn::conv3d("volume", nn::reshape(x, {4, 4, 6, 6}), {.channels = 16, .padding = 1});
    x = nn::max_pool(nn::relu(x), 3, {.stride = 2, .ceil_mode = true});
    x = nn::conv_transpose3d("up", x, {.channels = 4, .kernel = 2, .stride = 2, .groups = 2});
    x = nn::interpolate(x, {.size = {2, 3, 7}, .mode = nn::Interpolation::linear});
    x = nn::conv1d("signal", nn::reshape(x, {4, -1}), {.channels = 4, .kernel = 5, .stride = 2});
    x = nn::linear("head", nn::flatten(nn::adaptive_average_pool(x, 3)), 4);
    graph.minimize(nn::cross_entropy(x, graph.labels("label")));
  });
}

struct Run {
  TensorMap state;
  FitResult result;
};

/// The first `delayed` ranks get a device that runs behind the host.
Run fit(int ranks, const TrainerOptions& options, FitOptions fitting = {}, int delayed = 0,
        const Model& model = resnet()) {
  fitting.epochs = 3;
  fitting.batch_size = 12;
  fitting.validation = tiny_data(9);
  Run run;
  run_on_threads(ranks, [&](Communicator& communicator) {
    auto device = communicator.rank() < delayed ? make_delayed_device() : cpu::make_device(1);
    Strategy strategy = strategy_on(communicator, std::move(device));
    Trainer trainer(strategy, model, optim::Lamb{.lr = 0.01}, options);
    const FitResult result = trainer.fit(tiny_data(53), fitting);
    TensorMap state = trainer.state();
    if (strategy.rank() == 0) run = {std::move(state), result};
  });
  return run;
}

void check_same(const Run& run, const Run& expected) {
  CHECK(run.state == expected.state);
  CHECK(run.result.examples_seen == 3 * 53);
  CHECK(run.result.train_loss == expected.result.train_loss);
  CHECK(run.result.validation.value_or(Evaluation{}).metrics ==
        expected.result.validation.value_or(Evaluation{}).metrics);
}

const TrainerOptions exact_options{.micro_batch = 2, .clip_norm = 0.5, .exact = true};

/// Steps through one rank's batches of a sampler, from one step up to another.
void start_steps(Trainer& trainer, const data::Dataset& dataset, const data::Sampler& sampler,
                 int rank, Range steps, bool finishes) {
  data::Loader loader(dataset, sampler, {.rank = rank, .steps = steps.end});
  for (std::int64_t step = 0; const data::Batch* batch = loader.next(); ++step) {
    if (step < steps.begin) continue;
    trainer.start_step(*batch);
    if (finishes) trainer.finish_step();
  }
}

/// A window in which ranks with these costs took these shares.
std::vector<RankLoad> window_of(const std::vector<double>& costs,
                                const std::vector<std::int64_t>& shares) {
  std::vector<RankLoad> window;
  for (std::size_t rank = 0; rank < costs.size(); ++rank) {
    const auto examples = static_cast<double>(shares[rank]);
    window.push_back({examples, costs[rank] * examples});
  }
  return window;
}

}  // namespace

TEST_CASE("exact training gives the same bits on any number of ranks") {
  const Run alone = fit(1, exact_options);
  for (const int ranks : {2, 3, 4, 7}) {
    CAPTURE(ranks);
    check_same(fit(ranks, exact_options), alone);
  }
  check_same(fit(2, exact_options, {}, 2), alone);

  const TempDir folder;
  CHECK(fit(4, exact_options, {.out = folder / "run", .stop_at_step = 7}).result.stopped());
  CHECK_THROWS_WITH(
      fit(3, {.micro_batch = 3, .clip_norm = 0.5, .exact = true}, {.out = folder / "run"}),
      mentions("of exact training is 2, and now it is 3"));
  check_same(fit(3, exact_options, {.out = folder / "run"}), alone);
}

TEST_CASE("exact training gives the same bits with convolutions in any dimension") {
  const Run alone = fit(1, exact_options, {}, 0, spatial_network());
  // Rounding shows in this network, since the usual sums give other bits.
  CHECK(alone.state !=
        fit(1, {.micro_batch = 2, .clip_norm = 0.5}, {}, 0, spatial_network()).state);
  for (const int ranks : {3, 7}) {
    CAPTURE(ranks);
    check_same(fit(ranks, exact_options, {}, 0, spatial_network()), alone);
  }
}

TEST_CASE("exact training stays near the usual one, however the batch is divided") {
  const data::Dataset dataset = tiny_data(29);
  const auto train = [&](bool is_exact, const std::vector<std::int64_t>& weights,
                         std::int64_t steps = 4) {
    TensorMap variables;
    on_ranks(static_cast<int>(weights.size()), [&](Strategy& strategy) {
      Trainer trainer(strategy, tiny_model(), optim::Sgd{.lr = 0.1},
                      {.micro_batch = 2, .exact = is_exact});
      const data::Sampler sampler(
          *dataset, {.batch_size = 12, .ranks = strategy.ranks(), .grain = 2, .weights = weights});
      start_steps(trainer, dataset, sampler, strategy.rank(), {0, steps}, true);
      if (strategy.rank() == 0) variables = trainer.variables();
    });
    return variables;
  };
  const TensorMap alone = train(true, {1});
  CHECK(train(true, {5, 1}) == alone);
  CHECK(train(true, {1, 0, 3, 2}) == alone);
  const double trained = distance(alone, train(true, {1}, 0));
  CHECK(distance(train(false, {1}), alone) < 1e-5 * trained);
  CHECK(distance(train(false, {1, 0, 3, 2}), alone) < 1e-5 * trained);
}

TEST_CASE("weighted shares tile each batch, and fit the loader's buffers") {
  const Random random(0, Purpose::named("weights"));
  for (int round = 0; round < 200; ++round) {
    const auto draw = [&](std::int64_t bound, int which) {
      return random.below(bound, 10 * round + which);
    };
    data::SamplerOptions options{.batch_size = 1 + draw(40, 0),
                                 .ranks = 1 + static_cast<int>(draw(5, 1)),
                                 .grain = 1 + draw(4, 2)};
    for (int rank = 0; rank < options.ranks; ++rank)
      options.weights.push_back(draw(9, 3 + rank) + (rank == 0 ? 1 : 0));
    const data::Sampler sampler(57, options);
    const data::Sampler whole(57, {.batch_size = options.batch_size});
    for (data::Position position = sampler.start(); position.epoch() == 0;
         sampler.advance(position)) {
      std::vector<std::int64_t> all;
      for (int rank = 0; rank < options.ranks; ++rank) {
        const std::vector<std::int64_t> ids = sampler.ids(position, rank);
        REQUIRE(std::ssize(ids) <= sampler.largest_share());
        REQUIRE((ids.empty() || std::ssize(all) % options.grain == 0));
        all.insert(all.end(), ids.begin(), ids.end());
      }
      REQUIRE(all == whole.ids(position, 0));
    }
  }
}

TEST_CASE("a gradient beyond the exact range skips the step, and names its rank") {
  StepResult result;
  on_ranks(2, [&](Strategy& strategy) {
    Trainer trainer(strategy, tiny_model(0), optim::Sgd{}, {.micro_batch = 1, .exact = true});
    std::vector<float> images(144, 1);
    if (strategy.rank() == 1) std::fill_n(images.begin(), 72, 1e12F);
    const std::array<std::int32_t, 2> labels{0, 0};
    const std::array<std::int64_t, 2> ids{0, 1};
    const StepResult own = trainer.step(
        {{{DType::f32, {2, 2, 6, 6}, images.data()}, {DType::i32, {2}, labels.data()}}, ids});
    if (strategy.rank() == 0) result = own;
  });
  CHECK(result.skipped);
  CHECK(result.non_finite_ranks == std::vector{1});
}

TEST_CASE("exact training takes running statistics of any size") {
  const Model model([](Graph& graph) {
    const Value x = nn::batch_norm("norm", graph.input("x", {1}));
    graph.minimize(nn::cross_entropy(nn::linear("head", x, 2), graph.labels("label")));
  });
  float variance = 0;
  on_ranks(1, [&](Strategy& strategy) {
    Trainer trainer(strategy, model, optim::Sgd{}, {.micro_batch = 2, .exact = true});
    const data::Dataset dataset = data::from_tensors(Tensor({2, 1}, std::vector{-1e4F, 1e4F}),
                                                     Tensor({2}, std::vector{0, 1}));
    train_steps(trainer, dataset, 2, 1);
    variance = trainer.variables().at("norm.running_var").values<float>()[0];
  });
  CHECK(variance == Approx(0.1 * 2e8));
}

TEST_CASE("options that cannot keep a promise are refused") {
  const auto refuses = [](const TrainerOptions& options, const char* words,
                          const FitOptions& fitting = {}) {
    CHECK_THROWS_WITH(fit(2, options, fitting), mentions(words));
  };
  refuses({.exact = true}, "needs a micro-batch");
  refuses({.micro_batch = 2, .batch_norm = BatchNorm::sync, .exact = true},
          "batch_norm = BatchNorm::sync");
  refuses({.micro_batch = 2, .update = UpdateMode::sharded, .exact = true},
          "update = UpdateMode::sharded");
  refuses({.micro_batch = 2, .compression = Compression::bf16, .exact = true},
          "TrainerOptions::compression");
  refuses({.micro_batch = 2, .exact = true, .sync_every = 2}, "TrainerOptions::sync_every");
  refuses(exact_options, "shard_by = ShardBy::example", {.shard_by = data::ShardBy::file});
  refuses(exact_options, "FitOptions::skip_bad", {.skip_bad = 1});
  refuses({}, "shard_by = ShardBy::example", {.balance = true, .shard_by = data::ShardBy::file});
  refuses({.batch_norm = BatchNorm::sync, .sync_every = 2}, "batch_norm = BatchNorm::sync");
  refuses({.update = UpdateMode::sharded, .sync_every = 2}, "update = UpdateMode::sharded");
  refuses({.compression = Compression::bf16, .sync_every = 2}, "TrainerOptions::compression");
  CHECK_THROWS_WITH(fit(2, exact_options, {}, 1), mentions("round alike"));
}

TEST_CASE("the balancer follows a lasting difference, and not noise") {
  Balancer balancer(2, 64);
  const Random random(0, Purpose::named("noise"));
  for (int window = 0; window < 2000; ++window) {
    // Up to 15% in every window, and now and then a rank that loses its core.
    std::vector<double> costs{1 + 0.15 * random.uniform(2 * window),
                              1 + 0.15 * random.uniform(2 * window + 1)};
    if (window % 7 < 2) costs.at(window / 7 % 2) *= 3;
    REQUIRE_FALSE(balancer.observe(window_of(costs, {32, 32})));
  }
  CHECK_FALSE(balancer.observe(window_of({1, 3}, {32, 32})));
  CHECK_FALSE(balancer.observe(window_of({1, 3}, {32, 32})));
  REQUIRE(balancer.observe(window_of({1, 3}, {32, 32})));
  CHECK(balancer.proposal() == std::vector<std::int64_t>{48, 16});
  CHECK((balancer.straggler() == 1 && balancer.slowness() == 3 && balancer.gain() == 0.5));

  balancer.adopt();
  for (int window = 0; window < 50; ++window)
    REQUIRE_FALSE(balancer.observe(window_of({1, 3}, {48, 16})));
  int windows = 1;
  while (!balancer.observe(window_of({1, 1}, {48, 16}))) REQUIRE(++windows < 10);
  CHECK(windows == 4);
  CHECK(balancer.proposal() == std::vector<std::int64_t>{32, 32});

  // A rank that is better left idle stays so.
  Balancer coarse(2, 6);
  while (!coarse.observe(window_of({1, 10}, {3, 3}))) REQUIRE(++windows < 10);
  CHECK(coarse.proposal() == std::vector<std::int64_t>{6, 0});
  coarse.adopt();
  for (int window = 0; window < 50; ++window)
    REQUIRE_FALSE(coarse.observe(window_of({1, 10}, {6, 0})));
}

TEST_CASE("local SGD is the average of the ranks' own steps, weighted by examples") {
  // Batches of 7, 7 and 1 on three ranks. In the last, two have nothing to do.
  const data::Dataset dataset = tiny_data(15);
  const data::Sampler sampler(*dataset, {.batch_size = 7, .ranks = 3});
  const optim::AdamW adam{.lr = 0.01, .epsilon = 1e-3};
  const std::array<Range, 2> rounds{{{0, 3}, {3, 5}}};
  const std::array<std::array<float, 3>, 2> weights{
      {{7 / 15.0F, 4 / 15.0F, 4 / 15.0F}, {6 / 14.0F, 4 / 14.0F, 4 / 14.0F}}};

  TensorMap start;
  TensorMap expected;
  on_ranks(1, [&](Strategy& strategy) {
    Trainer trainer(strategy, resnet(), adam, {.batch_norm = BatchNorm::local});
    expected = start = trainer.state();
    for (const int round : {0, 1}) {
      std::array<TensorMap, 3> own;
      for (const int rank : {0, 1, 2}) {
        trainer.restore(expected);
        start_steps(trainer, dataset, sampler, rank, rounds.at(round), true);
        own.at(rank) = trainer.state();
      }
      expected = own[0];  // It has the most steps.
      for (auto& [name, tensor] : expected) {
        for (std::int64_t at = 0; tensor.dtype() == DType::f32 && at < tensor.shape().elements();
             ++at) {
          float sum = 0;
          for (const int rank : {0, 1, 2})
            sum += weights.at(round).at(rank) * own.at(rank).at(name).values<float>()[at];
          tensor.values<float>()[at] = sum;
        }
      }
    }
  });

  TensorMap state;
  std::vector<std::int64_t> examples;
  on_ranks(3, [&](Strategy& strategy) {
    Trainer trainer(strategy, resnet(), adam, {.sync_every = 3});
    for (const Range round : rounds) {
      start_steps(trainer, dataset, sampler, strategy.rank(), round, false);
      const StepResult result = trainer.finish_step();
      if (strategy.rank() == 0) examples.push_back(result.examples);
      trainer.check_replicas();
    }
    TensorMap own = trainer.state();
    if (strategy.rank() == 0) state = std::move(own);
  });
  CHECK(examples == std::vector<std::int64_t>{15, 14});
  std::erase_if(start, [](const auto& entry) { return entry.second.dtype() != DType::f32; });
  CHECK(distance(state, expected) < 1e-5 * distance(start, expected));
}

TEST_CASE("local SGD stops at the end of a round, and resumes exactly") {
  const TrainerOptions local{.sync_every = 4};
  const Run unbroken = fit(3, local);
  check_same(fit(3, local, {}, 3), unbroken);
  // An epoch has 5 steps, and its end also ends a round.
  for (const auto& [asked, reached] : {std::pair{1, 4}, {5, 5}, {6, 8}, {11, 12}}) {
    const TempDir folder;
    CHECK(fit(3, local, {.out = folder / "run", .stop_at_step = asked}).result.steps == reached);
    check_same(fit(3, local, {.out = folder / "run", .stop_at_step = asked}), unbroken);
  }
}

TEST_CASE("a bad example in a round is counted, or voids the round") {
  const data::Dataset dataset =
      data::map(tiny_data(24), [](const data::ExampleKey& key, data::Example) {
        if (key.id == 14) throw data::BadExample("record 14 is bad");
      });
  const auto examples_seen = [&](std::int64_t skip_bad) {
    std::int64_t seen = 0;
    on_ranks(2, [&](Strategy& strategy) {
      Trainer trainer(strategy, tiny_model(), optim::Sgd{}, {.sync_every = 4});
      const FitResult result = trainer.fit(
          dataset, {.epochs = 2, .batch_size = 4, .shuffle = false, .skip_bad = skip_bad});
      if (strategy.rank() == 0) seen = result.examples_seen;
    });
    return seen;
  };
  CHECK(examples_seen(1) == 46);
  CHECK_THROWS_WITH(examples_seen(0), mentions("record 14"));
}

TEST_CASE("one rank's NaN voids a round for all") {
  std::array<TensorMap, 2> states;
  std::array<StepResult, 2> results;
  on_ranks(2, [&](Strategy& strategy) {
    Trainer trainer(strategy, resnet(), optim::AdamW{}, {.sync_every = 3});
    const std::array<std::int32_t, 1> labels{strategy.rank()};
    const std::array<std::int64_t, 1> ids{strategy.rank()};
    for (const int round : {0, 1}) {
      for (const int step : {0, 1, 2}) {
        std::vector<float> image(72, 1);
        image[5] = round == 1 && step == 1 && strategy.rank() == 1
                       ? std::numeric_limits<float>::quiet_NaN()
                       : 3;
        trainer.start_step(
            {{{DType::f32, {1, 2, 6, 6}, image.data()}, {DType::i32, {1}, labels.data()}}, ids});
      }
      results.at(strategy.rank()) = trainer.finish_step();
      trainer.check_replicas();
      TensorMap state = trainer.state();
      if (strategy.rank() == 0) states.at(round) = std::move(state);
    }
  });
  CHECK(states[0] == states[1]);
  for (const StepResult& result : results) {
    CHECK((result.skipped && result.examples == 6 && result.non_finite_ranks == std::vector{1}));
  }
}

TEST_CASE("a CPU beside a device that runs behind the host trains as two CPUs do") {
  check_same(fit(2, {.clip_norm = 0.5}, {}, 1),
             fit(2, {.clip_norm = 0.5, .update = UpdateMode::sharded}));
}

}  // namespace lockstep::test
