// Losses with weights and masks, however the work is split, and the objectives of fields.
#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <numeric>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

/// Fields of 4 by 4. The classes have gaps of -1 and the heights have gaps of NaN. Some examples
/// have a weight of 0, and the first ones have no class at all.
data::Dataset field_data() {
  const auto fill = [](const data::ExampleKey& key, data::Example example) {
    const std::int64_t id = key.id;
    const Random random(1, Purpose::named("field"), 0, id);
    for (int at = 0; float& x : example.field<float>(0)) x = random.normal(at++);
    for (int at = 0; at < 16; ++at) {
      example.field<std::int32_t>(1)[at] = id < 4 ? -1 : static_cast<int>((id * at + id) % 4) - 1;
      example.field<float>(2)[at] = at < id % 13 ? NAN : 2 * random.normal(32 + at);
    }
    example.field<float>(3)[0] = static_cast<float>(id % 4) * 0.7F;
  };
  return data::from_function(23,
                             {{"x", DType::f32, {2, 4, 4}},
                              {"class", DType::i32, {4, 4}},
                              {"height", DType::f32, {4, 4}},
                              {"weight", DType::f32, {}}},
                             fill);
}

constexpr std::array field_weights{1.0, 0.5, 2.0, 0.25, 1.5};
constexpr int all_field_losses = -1;

/// One of five losses, or all. The last has labels and a mask that come from the model itself and
/// from random numbers.
Model field_model(int only) {
  return Model([=](Graph& g) {
    const Value y = nn::conv2d("conv", g.input("x", {2, 4, 4}), {.channels = 4, .padding = 1});
    const Value classes = g.labels("class", {4, 4});
    const Value heights = g.input("height", {4, 4});
    const Value weight = g.input("weight", {});
    const Value logits = nn::slice(y, 0, {0, 3});
    const Value height = nn::select(y, 0, 3);
    const Mask is_sure = nn::amax(nn::softmax(logits, 0), 0) > nn::rand("bar", g, {4, 4});
    const std::array losses{
        nn::cross_entropy(logits, classes, {0, 0.1F, {0.3F, 2, 1.1F}, weight}),
        nn::huber(height, heights, 1, ~nn::isnan(heights) * weight),
        nn::bce(height, classes == 1, {.pos_weight = 3, .weights = classes >= 0}),
        nn::dice(nn::softmax(logits, 0), classes),
        nn::cross_entropy(logits, nn::argmax(logits, 0), {.axis = 0, .weights = is_sure})};
    for (int k = 0; k < std::ssize(losses); ++k) {
      if (only != k && only != all_field_losses) continue;
      g.minimize(std::to_string(k), losses.at(k), field_weights.at(k));
    }
  });
}

struct FieldRun {
  TensorMap variables;
  std::vector<double> losses;
  std::vector<double> targets;
  Evaluation evaluation;
};

/// Batches of 11, 11 and 1, and 11 of the next epoch.
FieldRun train_field(int only, int ranks, const TrainerOptions& options, std::int64_t steps = 4) {
  FieldRun run;
  on_ranks(ranks, [&](Strategy& strategy) {
    Trainer trainer(strategy, field_model(only), optim::Sgd{.lr = 0.2}, options);
    FieldRun own;
    data::Loader loader =
        trainer.loader(field_data(), {.steps = 4, .batch_size = 11, .shuffle = false});
    while (std::ssize(own.losses) < steps) {
      const StepResult result = trainer.step(*loader.next());
      own.losses.push_back(result.skipped ? NAN : result.loss);
      own.targets.push_back(result.targets);
    }
    own.variables = trainer.variables();
    own.evaluation = trainer.evaluate(field_data(), 7);
    trainer.check_replicas();
    if (strategy.rank() == ranks - 1) run = own;
  });
  return run;
}

}  // namespace

TEST_CASE("weighted and masked losses train the same however the work is split", "[losses]") {
  const int only = GENERATE(as<int>{}, all_field_losses, 0, 1, 2, 3, 4);
  const FieldRun alone = train_field(only, 1, {});
  const std::vector<std::pair<int, TrainerOptions>> splits{
      {1, {.micro_batch = 3}},
      {3, {.recompute = Recompute::on}},
      {5, {.micro_batch = 2, .update = UpdateMode::sharded}},
      {2, {.micro_batch = 4, .exact = true}}};
  for (const auto& split : splits) {
    CAPTURE(only, split.first);
    const FieldRun run = train_field(only, split.first, split.second);
    CHECK(distance(run.variables, alone.variables) < 2e-6);
    for (std::size_t step = 0; step < alone.losses.size(); ++step) {
      CHECK(run.losses[step] == Approx(alone.losses[step]));
      CHECK(run.targets[step] == Approx(alone.targets[step]));
    }
    CHECK(run.evaluation.metrics.at("loss") == Approx(alone.evaluation.metrics.at("loss")));
  }
}

TEST_CASE("weighted and masked losses give the same bytes on any ranks if exact", "[losses]") {
  const int only = GENERATE(as<int>{}, all_field_losses, 0, 1, 4);
  const TrainerOptions exact{.micro_batch = 2, .exact = true};
  const FieldRun alone = train_field(only, 1, exact);
  for (const int ranks : {3, 5}) {
    CAPTURE(only, ranks);
    const FieldRun run = train_field(only, ranks, exact);
    CHECK(run.variables == alone.variables);
    CHECK(run.losses == alone.losses);
    CHECK(run.targets == alone.targets);
    CHECK(run.evaluation.metrics == alone.evaluation.metrics);
  }
}

TEST_CASE("a step by several weighted losses is the sum of the steps by each", "[losses]") {
  const TensorMap before = train_field(all_field_losses, 1, {}, 0).variables;
  TensorMap expected = before;
  double loss = 0;
  for (int only = 0; only < std::ssize(field_weights); ++only) {
    const FieldRun run = train_field(only, 1, {}, 1);
    CHECK(distance(run.variables, before) > 1e-3);
    loss += run.losses[0];
    for (auto& [name, sum] : expected) {
      for (std::size_t i = 0; float& value : sum.values<float>()) {
        value += run.variables.at(name).values<float>()[i] - before.at(name).values<float>()[i];
        ++i;
      }
    }
  }
  const FieldRun together = train_field(all_field_losses, 3, {.micro_batch = 2}, 1);
  CHECK(distance(together.variables, expected) < 2e-6);
  CHECK(together.losses[0] == Approx(loss));
}

TEST_CASE("a weighted mean divides by the weights of the whole batch", "[losses]") {
  const Model model([](Graph& g) {
    const Value scores = g.parameter("w", {}, {nn::init::constant(2)}) * g.input("x", {});
    g.minimize(nn::tally(scores, g.input("weight", {})));
  });
  std::vector<StepResult> steps;
  TensorMap variables;
  on_ranks(2, [&](Strategy& strategy) {
    Trainer trainer(strategy, model, optim::Sgd{.lr = 1});
    const bool first = strategy.rank() == 0;
    const float x = first ? 3 : 6;
    for (const auto weights : std::vector<std::array<float, 2>>{{0, 0}, {1, -4}, {0.5, 0.25}}) {
      const float weight = weights.at(strategy.rank());
      const StepResult result = trainer.step({{{DType::f32, {1}, &x}, {DType::f32, {1}, &weight}}});
      if (first) steps.push_back(result);
    }
    if (first) variables = trainer.variables();
  });
  CHECK((steps[0].skipped && steps[0].targets == 0 && steps[0].non_finite_ranks.empty()));
  CHECK((steps[1].skipped && !steps[1].vetoed));
  CHECK(steps[1].non_finite_ranks == std::vector{1});
  CHECK(steps[2].targets == 0.75);
  CHECK(steps[2].loss == 8);
  CHECK(variables.at("w").values<float>()[0] == Approx(-2));
}

TEST_CASE("tiny class weights train as large ones do, also if exact", "[losses]") {
  const auto train = [](float unit) {
    const Model model([=](Graph& g) {
      const Value logits = nn::linear("fc", nn::flatten(g.input("image", {2, 6, 6})), 4);
      g.minimize(nn::cross_entropy(logits, g.labels("label"),
                                   {.class_weights = {unit, 2 * unit, 3 * unit, 4 * unit}}));
    });
    TensorMap variables;
    on_ranks(1, [&](Strategy& strategy) {
      Trainer trainer(strategy, model, optim::Sgd{.lr = 0.1}, {.micro_batch = 2, .exact = true});
      train_steps(trainer, tiny_data(16), 8, 2);
      variables = trainer.variables();
    });
    return variables;
  };
  CHECK(distance(train(1e-7F), train(1)) < 1e-6);
}

TEST_CASE("evaluation and prediction draw random numbers by the seed and the example", "[losses]") {
  const Model model([](Graph& g) {
    const Value noise = nn::rand("noise", g, {});
    g.output("noise", noise + 0 * g.input("x", {}));
    g.minimize(nn::tally(g.parameter("w", {}) * 0 + noise));
  });
  const Tensor rows({7}, std::vector(7, 1.0F));
  const data::Dataset seven = data::from_fields({{"x", rows}});
  const int ranks = GENERATE(1, 3);
  std::vector<double> means;
  std::vector<float> drawn;
  TensorMap variables;
  on_ranks(ranks, [&](Strategy& strategy) {
    Trainer trainer(strategy, model, optim::Sgd{}, {.seed = 5});
    const double before = trainer.evaluate(seven, 4).metrics.at("loss");
    // Into the third epoch.
    train_steps(trainer, seven, 4, 5);
    const double after = trainer.evaluate(seven, 2).metrics.at("loss");
    Predictor predictor(strategy, model, trainer.variables(), {.micro_batch = 2, .seed = 5});
    const double again = predictor.evaluate(seven, 3).metrics.at("loss");
    predictor.predict(seven, 3, [&](const TensorMap& outputs) {
      std::ranges::copy(outputs.at("noise").values<float>(), std::back_inserter(drawn));
    });
    if (strategy.rank() != 0) return;
    means = {before, after, again};
    variables = trainer.variables();
  });
  for (const double mean : means) {
    CHECK(mean == Approx(std::accumulate(drawn.begin(), drawn.end(), 0.0) / 7));
  }
  std::vector<float> local(7);
  LocalPredictor(model, variables, {}, {.micro_batch = 3, .seed = 5}).predict(rows.view(), local);
  CHECK(local == drawn);
  LocalPredictor(model, variables, {}, {.seed = 6}).predict(rows.view(), local);
  CHECK(local != drawn);
}

TEST_CASE("an objective takes fields of values, with gaps and scales", "[losses]") {
  using models::Loss;
  // The model's output is its input. The errors are 1, -3 and 0.5, in channels 0, 1 and 1.
  const data::Dataset one = data::from_function(
      1, {{"x", DType::f32, {4}}, {"label", DType::f32, {2, 2}}},
      [](const data::ExampleKey&, data::Example example) {
        std::ranges::copy(std::array{1.0F, 7.0F, -2.0F, 1.0F}, example.field<float>(0).begin());
        std::ranges::copy(std::array{0.0F, NAN, 1.0F, 0.5F}, example.field<float>(1).begin());
      });
  const auto loss = GENERATE(table<Loss, double>(
      {{Loss::mse, 10.25 / 3}, {Loss::mae, 4.5 / 3}, {Loss::huber, (0.5 + 2.5 + 0.125) / 3}}));
  const Model model([&](Graph& g) {
    models::add_objective(g.input("x", {4}) + g.parameter("zero", {}),
                          {.loss = std::get<Loss>(loss),
                           .label_scales = {10, 2},
                           .label_shape = Shape{2, 2},
                           .masked = true});
  });
  on_ranks(1, [&](Strategy& strategy) {
    Trainer trainer(strategy, model, optim::Sgd{});
    const Evaluation result = trainer.evaluate(one, 1);
    CHECK(result.metrics.at("loss") == Approx(std::get<double>(loss)));
    CHECK(result.metrics.at("mae") == Approx(17.0 / 3));
    const Predictor predictor(strategy, model, trainer.variables(), {});
    CHECK(predictor.output_shape("logits") == Shape{2, 2});
  });
}

TEST_CASE("an objective finds the classes of a field, and refuses other shapes", "[losses]") {
  const auto model_of = [](const Shape& output, const models::Objective& objective) {
    return [=](Graph& g) {
      models::add_objective(g.input("x", output) + g.parameter("zero", {}), objective);
    };
  };
  // Three positions, whose logits are (0, log 3), (0, 0) and (5, 0). The last has no label.
  const float log_3 = std::log(3.0F);
  const Tensor x = GENERATE_REF(Tensor({1, 2, 3}, std::vector<float>{0, 0, 5, log_3, 0, 0}),
                                Tensor({1, 3, 2}, std::vector<float>{0, log_3, 0, 0, 5, 0}));
  const Shape field = GENERATE(Shape{3}, Shape{1, 3});
  const Tensor labels(field.prepend(1), std::vector{1, 0, -1});
  const Model model(
      model_of(x.shape().slice(1, 3), {.class_weights = {1, 3}, .label_shape = field}));
  on_ranks(1, [&](Strategy& strategy) {
    const Evaluation result = Trainer(strategy, model, optim::Sgd{})
                                  .evaluate(data::from_fields({{"x", x}, {"label", labels}}), 1);
    CHECK(result.metrics.at("loss") == Approx((3 * std::log(4.0 / 3) + std::log(2.0)) / 4));
    CHECK(result.metrics.at("accuracy") == 1);
    CHECK(result.metrics.size() == 2);
  });

  CHECK_THAT(refusal_of(model_of({2, 4}, {.label_shape = Shape{3}})),
             mentions("output is [2, 4], and labels of [3]"));
  CHECK_THAT(refusal_of(model_of({2, 3}, {.loss = models::Loss::mae, .label_shape = Shape{3, 2}})),
             mentions("output is [2, 3], and the labels are [3, 2]"));
  CHECK_THAT(refusal_of(model_of({2}, {.loss = models::Loss::mse, .class_weights = {1, 2}})),
             mentions("only for cross-entropy"));
}

}  // namespace lockstep::test
