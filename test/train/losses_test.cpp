// Several losses, against a computation by hand.
#include <algorithm>
#include <array>
#include <cmath>

#include "device/delayed_device.hpp"
#include "support/catch.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

constexpr std::int64_t loss_examples = 23;
constexpr double loss_lr = 0.2;
const std::array<std::string, 3> loss_names{"class", "value", "size"};
constexpr std::array loss_weights{1.0, 0.25, 3.0};

float x_of(std::int64_t id, int element) {
  return Random(1, Purpose::named("x"), 0, id).normal(element);
}
/// The last example, which is a batch of its own, has none.
int class_of(std::int64_t id) {
  return id % 3 == 1 ? -1 : static_cast<int>(id % 5 % 3);
}
int mask_of(std::int64_t id, int unit) {
  return (id + unit) % 5 < 3 ? -1 : 0;
}

data::Dataset three_loss_data() {
  std::vector<float> x;
  std::vector<std::int64_t> classes;
  std::vector<double> values;
  std::vector<int> masks;
  for (std::int64_t id = 0; id < loss_examples; ++id) {
    x.insert(x.end(), {x_of(id, 0), x_of(id, 1)});
    classes.push_back(class_of(id));
    values.push_back(x_of(id, 2));
    for (int unit = 0; unit < 4; ++unit) masks.push_back(mask_of(id, unit));
  }
  return data::from_fields({{"x", Tensor({loss_examples, 2}, x)},
                            {"class", Tensor({loss_examples}, classes)},
                            {"value", Tensor({loss_examples}, values)},
                            {"mask", Tensor({loss_examples, 2, 2}, masks)}});
}

/// One layer of four units: three logits and a value.
const Model three_losses([](Graph& g) {
  const Value h = nn::linear("fc", g.input("x", {2}), 4, {.bias = false});
  g.minimize(loss_names[0], nn::cross_entropy(nn::slice(h, 0, {0, 3}), g.labels("class")));
  g.metric("mean", nn::tally(h));
  g.minimize(loss_names[1], nn::mse(nn::slice(h, 0, {3, 4}), g.input("value", {1})),
             loss_weights[1]);
  const Value mask = nn::reshape(g.labels("mask", {2, 2}), {4});
  g.minimize(loss_names[2], nn::tally(nn::multiply(h, h), mask), loss_weights[2]);
});

using Weights = std::array<double, 8>;

Weights weights_of(const Trainer& trainer) {
  Weights result{};
  const TensorMap variables = trainer.variables();
  std::ranges::copy(variables.at("fc.weight").values<float>(), result.begin());
  return result;
}

/// The three means over some examples.
std::array<double, 3> means_by_hand(const Weights& w, Range ids) {
  std::array<double, 3> sums{};
  std::array<double, 3> counts{};
  const auto add = [&](int loss, double score) {
    sums.at(loss) += score;
    counts.at(loss) += 1;
  };
  for (std::int64_t id = ids.begin; id < ids.end; ++id) {
    std::array<double, 4> h{};
    for (int unit = 0; unit < 4; ++unit) {
      h.at(unit) = w.at(2 * unit) * x_of(id, 0) + w.at(2 * unit + 1) * x_of(id, 1);
      if (mask_of(id, unit) >= 0) add(2, h.at(unit) * h.at(unit));
    }
    if (class_of(id) >= 0)
      add(0, std::log(std::exp(h[0]) + std::exp(h[1]) + std::exp(h[2])) - h.at(class_of(id)));
    add(1, std::pow(h[3] - x_of(id, 2), 2));
  }
  return {sums[0] / counts[0], sums[1] / counts[1], sums[2] / counts[2]};
}

double loss_by_hand(const Weights& w, Range ids) {
  const std::array means = means_by_hand(w, ids);
  double loss = 0;
  for (int k = 0; k < 3; ++k)
    loss += std::isnan(means.at(k)) ? 0 : loss_weights.at(k) * means.at(k);
  return loss;
}

/// By central differences in f64.
Weights step_by_hand(Weights w, Range ids, double clip_norm = 0) {
  Weights gradient{};
  double squares = 0;
  for (std::size_t i = 0; i < w.size(); ++i) {
    Weights above = w;
    Weights below = w;
    above[i] += 1e-5;
    below[i] -= 1e-5;
    gradient[i] = (loss_by_hand(above, ids) - loss_by_hand(below, ids)) / 2e-5;
    squares += gradient[i] * gradient[i];
  }
  const double clip = clip_norm > 0 ? std::min(1.0, clip_norm / std::sqrt(squares)) : 1;
  for (std::size_t i = 0; i < w.size(); ++i) w[i] -= loss_lr * clip * gradient[i];
  return w;
}

void check_near(const Weights& got, const Weights& expected) {
  for (std::size_t i = 0; i < got.size(); ++i) CHECK(got[i] == Approx(expected[i]).margin(1e-5));
}

struct LossRun {
  Weights before{};
  Weights after{};
  std::vector<StepResult> steps;
  Evaluation evaluation;
};

/// Batches of 11, 11 and 1, twice. Each step starts before the one before it is finished.
LossRun train_three_losses(int ranks, const TrainerOptions& options,
                           const DelayedOptions* delayed = nullptr) {
  LossRun run;
  const auto job = [&](Strategy& strategy) {
    Trainer trainer(strategy, three_losses, optim::Sgd{.lr = loss_lr}, options);
    LossRun own{weights_of(trainer)};
    data::Loader loader =
        trainer.loader(three_loss_data(), {.epochs = 2, .batch_size = 11, .shuffle = false});
    trainer.start_step(*loader.next());
    while (const data::Batch* batch = loader.next()) {
      trainer.start_step(*batch);
      own.steps.push_back(trainer.finish_step());
    }
    own.steps.push_back(trainer.finish_step());
    own.after = weights_of(trainer);
    own.evaluation = trainer.evaluate(three_loss_data(), 7);
    trainer.check_replicas();
    if (strategy.rank() == ranks - 1) run = own;
  };
  if (delayed == nullptr) {
    on_ranks(ranks, job);
    return run;
  }
  run_on_threads(ranks, [&](Communicator& communicator) {
    Strategy strategy = strategy_on(communicator, make_delayed_device(*delayed));
    job(strategy);
  });
  return run;
}

}  // namespace

TEST_CASE("several losses train as by hand, however the work is split", "[losses]") {
  const int ranks = GENERATE(1, 2, 3, 5);
  const TrainerOptions options =
      GENERATE(TrainerOptions{}, TrainerOptions{.micro_batch = 2, .clip_norm = 0.7},
               TrainerOptions{.clip_norm = 0.7, .update = UpdateMode::sharded},
               TrainerOptions{.micro_batch = 3, .exact = true});
  CAPTURE(ranks, options.micro_batch, options.clip_norm);
  const LossRun run = train_three_losses(ranks, options);
  REQUIRE(run.steps.size() == 6);
  Weights w = run.before;
  for (std::int64_t step = 0; step < 6; ++step) {
    const Range ids{step % 3 * 11, std::min(step % 3 * 11 + 11, loss_examples)};
    const StepResult& result = run.steps[step];
    CHECK(result.targets == static_cast<double>(ids.size()));
    CHECK(result.loss == Approx(loss_by_hand(w, ids)).margin(1e-5));
    for (int k = 0; k < 3; ++k) {
      const double mean = means_by_hand(w, ids).at(k);
      const double got = result.losses.at(loss_names.at(k));
      CHECK((std::isnan(mean) ? std::isnan(got) : std::abs(got - mean) < 1e-4));
    }
    w = step_by_hand(w, ids, options.clip_norm);
  }
  CHECK(std::isnan(run.steps[2].losses.at("class")));
  check_near(run.after, w);
  CHECK(run.evaluation.metrics.size() == 5);
  CHECK(run.evaluation.metrics.at("loss") == Approx(loss_by_hand(w, {0, loss_examples})));
  for (int k = 0; k < 3; ++k) {
    CHECK(run.evaluation.metrics.at(loss_names.at(k)) ==
          Approx(means_by_hand(w, {0, loss_examples}).at(k)).margin(1e-5));
  }
}

TEST_CASE("several losses give the same bits if exact, and behind the host", "[losses]") {
  const TrainerOptions exact{.micro_batch = 2, .exact = true};
  const LossRun alone = train_three_losses(1, exact);
  for (const int ranks : {2, 3, 5}) {
    const LossRun run = train_three_losses(ranks, exact);
    CHECK(run.after == alone.after);
    CHECK(run.steps.back().loss == alone.steps.back().loss);
    CHECK(run.evaluation.metrics == alone.evaluation.metrics);
  }
  for (const int ranks : {1, 2}) {
    const DelayedOptions device{.checks_alignment = true};
    const LossRun delayed = train_three_losses(ranks, {.micro_batch = 4}, &device);
    const LossRun plain = train_three_losses(ranks, {.micro_batch = 4});
    CHECK(delayed.after == plain.after);
    CHECK(delayed.steps[4].losses.at("size") == plain.steps[4].losses.at("size"));
    if (ranks == 1) CHECK(device.log->replays >= 3);
  }
}

TEST_CASE("in local SGD each rank takes its own means of several losses", "[losses]") {
  const int ranks = GENERATE(1, 3);
  LossRun run;
  on_ranks(ranks, [&](Strategy& strategy) {
    Trainer trainer(strategy, three_losses, optim::Sgd{.lr = loss_lr}, {.sync_every = 2});
    const Weights before = weights_of(trainer);
    data::Loader loader =
        trainer.loader(three_loss_data(), {.steps = 2, .batch_size = 9, .shuffle = false});
    while (const data::Batch* batch = loader.next()) trainer.start_step(*batch);
    const StepResult round = trainer.finish_step();
    if (strategy.rank() == 0) run = {before, weights_of(trainer), {round}};
  });
  Weights average{};
  double value = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    const Range first = share_of(9, rank, ranks);
    const Range second{first.begin + 9, first.end + 9};
    const Weights between = step_by_hand(run.before, first);
    const Weights w = step_by_hand(between, second);
    for (std::size_t i = 0; i < w.size(); ++i) average[i] += w[i] / ranks;
    value += (means_by_hand(run.before, first)[1] + means_by_hand(between, second)[1]) / 2 / ranks;
  }
  check_near(run.after, average);
  const StepResult& round = run.steps[0];
  CHECK(round.losses.at("value") == Approx(value));
  CHECK(round.loss ==
        Approx(round.losses.at("class") + 0.25 * value + 3 * round.losses.at("size")));
}

TEST_CASE("a step is skipped only if no loss counts, or a rank vetoes", "[losses]") {
  const Model model([](Graph& g) {
    g.minimize("a", nn::tally(g.parameter("a", {}), g.labels("has a")), 2);
    g.minimize("b", nn::tally(g.parameter("b", {}), g.labels("has b")), -3);
  });
  std::vector<bool> skipped;
  TensorMap variables;
  on_ranks(2, [&](Strategy& strategy) {
    Trainer trainer(strategy, model, optim::Sgd{.lr = 1});
    const bool first = strategy.rank() == 0;
    const auto step = [&](int a, int b, bool veto) {
      const data::Batch own{{{DType::i32, {1}, &a}, {DType::i32, {1}, &b}}};
      const StepResult result = trainer.step(first ? own : data::Batch{}, {.veto = veto && !first});
      if (first) skipped.push_back(result.skipped);
    };
    step(-1, -1, false);
    step(0, 0, true);
    step(-1, 0, false);
    if (first) variables = trainer.variables();
  });
  CHECK(skipped == std::vector{true, true, false});
  CHECK(variables.at("a").values<float>()[0] == 0);
  CHECK(variables.at("b").values<float>()[0] == 3);
}

TEST_CASE("one loss may have a name and a weight, and training may have more", "[losses]") {
  const bool more = GENERATE(false, true);
  const Model model([&](Graph& g) {
    const Value w = g.parameter("w", {}, {nn::init::constant(2)});
    g.minimize("only", nn::tally(nn::multiply(w, g.input("x", {}))), 0.5);
    if (more && g.training()) g.minimize("fixed", nn::tally(g.buffer("zeros", {3})));
  });
  LossRun run;
  on_ranks(1, [&](Strategy& strategy) {
    Trainer trainer(strategy, model, optim::Sgd{.lr = 1});
    const Tensor x({2}, std::vector{1.0F, 5.0F});
    run.steps = {trainer.step({{x.view()}})};
    run.evaluation = trainer.evaluate(data::from_fields({{"x", x}}), 2);
  });
  CHECK(run.steps[0].loss == 3);
  CHECK(run.steps[0].losses.at("only") == 6);
  CHECK(run.steps[0].losses.names().size() == (more ? 2 : 1));
  CHECK_THROWS_WITH(run.steps[0].losses.at("other"), mentions("The model names only"));
  CHECK(run.evaluation.metrics == decltype(Evaluation::metrics){{"loss", 0.75}, {"only", 1.5}});
}

TEST_CASE("losses that cannot be combined are refused with the cause", "[losses]") {
  const auto loss = [](Graph& g) { return nn::tally(g.parameter("w", {1})); };
  const auto with_two = [&](const std::string& first, const std::string& second, double weight) {
    return refusal_of([&](Graph& g) {
      g.minimize(first, loss(g));
      g.minimize(second, loss(g), weight);
    });
  };
  CHECK(with_two("a", "b", 0).empty());
  CHECK_THAT(with_two("loss", "b", 1), mentions("Give each a name"));
  CHECK_THAT(with_two("a", "a", 1), mentions("two losses or metrics called \"a\""));
  CHECK_THAT(with_two("a", "b", std::nan("")), mentions("cannot have a weight of"));
  CHECK_THAT(refusal_of([&](Graph& g) {
               for (int k = 0; k < 17; ++k) g.minimize(std::to_string(k), loss(g));
             }),
             mentions("17 losses, and may have 16"));

  const Model self_taught([&](Graph& g) {
    const Value logits = nn::batch_norm("norm", nn::linear("fc", g.input("x", {2}), 2));
    g.minimize("a", loss(g));
    g.minimize("guessed", nn::cross_entropy(logits, nn::argmax(logits, 0)));
  });
  const auto synchronized = [&](Strategy& strategy) {
    const Trainer trainer(strategy, self_taught, optim::Sgd{}, {.batch_norm = BatchNorm::sync});
  };
  CHECK_THROWS_WITH(on_ranks(2, synchronized), mentions("depend on synchronized batch norm"));

  const auto differing = [&](Strategy& strategy) {
    const Model model([&](Graph& g) { g.minimize("a", loss(g), 1 + strategy.rank()); });
    const Trainer trainer(strategy, model, optim::Sgd{});
  };
  CHECK_THROWS_WITH(on_ranks(2, differing), mentions("\"a\" with a weight of 2"));
}

}  // namespace lockstep::test
