// Training, evaluating and predicting where ranks hold different examples, or meet bad ones.
#include <algorithm>
#include <array>
#include <deque>
#include <set>

#include "step/bad_examples.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

using Ids = std::vector<std::int64_t>;

/// The examples of `tiny_data(total)`, of which each rank holds the next `sizes[rank]`.
data::Dataset held_by_ranks(Strategy& strategy, const Ids& sizes, std::int64_t total) {
  std::int64_t first = 0;
  for (int rank = 0; rank < strategy.rank(); ++rank) first += sizes[rank];
  const std::int64_t own = sizes[strategy.rank()];
  const data::Dataset all = tiny_data(total);
  Tensor images(DType::f32, {own, 2, 6, 6});
  Tensor labels(DType::i32, {own});
  for (std::int64_t row = 0; row < own; ++row) {
    all->read({first + row}, std::array<void*, 2>{&images.values<float>()[row * 72],
                                                  &labels.values<std::int32_t>()[row]});
  }
  return data::from_rank_tensors(data::Peers::of(strategy.communicator()), images, labels);
}

data::Dataset with_bad(const data::Dataset& dataset, const std::set<std::int64_t>& ids) {
  return data::map(dataset, [ids](const data::ExampleKey& key, data::Example) {
    if (ids.contains(key.id))
      throw data::BadExample("record " + std::to_string(key.id) + "\nis bad");
  });
}

std::vector<float> logits_of(Predictor& predictor, const data::Dataset& dataset) {
  std::vector<float> all;
  predictor.predict(dataset, 6, [&](const TensorMap& outputs) {
    for (const float logit : outputs.at("logits").values<float>()) all.push_back(logit);
  });
  return all;
}

TEST_CASE("ranks train on arrays of their own, of unequal or zero length") {
  TensorMap alone;
  on_ranks(1, [&](Strategy& strategy) {
    Trainer trainer(strategy, tiny_model(), optim::Sgd{});
    trainer.fit(tiny_data(21), {.epochs = 3, .batch_size = 21});
    alone = trainer.variables();
  });
  TensorMap together;
  FitResult in_small_steps;
  on_ranks(4, [&](Strategy& strategy) {
    const data::Dataset dataset = held_by_ranks(strategy, {0, 15, 1, 5}, 21);
    Trainer trainer(strategy, tiny_model(), optim::Sgd{});
    // With room for every rank's examples, a step is the whole set, as it is above.
    trainer.fit(dataset, {.epochs = 3, .batch_size = 60});
    if (strategy.rank() == 0) together = trainer.variables();
    const data::Split split = data::hold_out(dataset, 1.0 / 3);
    const FitResult result =
        trainer.fit(split.train, {.epochs = 2, .batch_size = 3, .validation = split.validation});
    if (strategy.rank() == 0) in_small_steps = result;
  });
  CHECK(distance(alone, together) < 1e-5);
  CHECK(in_small_steps.examples_seen == 2 * 14);
  CHECK(in_small_steps.validation->examples == 7);
}

TEST_CASE("evaluation and prediction take each rank's own examples once, in order") {
  const TempDir dir;
  const auto weights = dir.path() / "model.safetensors";
  std::array<Evaluation, 2> evaluations;
  std::array<std::vector<float>, 2> logits;
  on_ranks(3, [&](Strategy& strategy) {
    Trainer(strategy, tiny_model(), optim::Sgd{}).save(weights);
    Predictor predictor(strategy, tiny_model(), {.weights = weights});
    const std::array datasets{
        data::concatenate({tiny_data(20), tiny_data(7)}),
        data::concatenate({held_by_ranks(strategy, {0, 13, 7}, 20), tiny_data(7)})};
    for (std::size_t i = 0; i < datasets.size(); ++i) {
      const Evaluation evaluation = predictor.evaluate(datasets[i], 5);
      const std::vector<float> rows = logits_of(predictor, datasets[i]);
      if (strategy.rank() == 0) std::tie(evaluations[i], logits[i]) = std::tie(evaluation, rows);
    }
  });
  CHECK(evaluations[1].examples == 27);
  CHECK(evaluations[1].metrics["loss"] == Approx(evaluations[0].metrics["loss"]));
  CHECK(logits[0].size() == 27 * 4);
  CHECK_THAT(logits[1], Catch::Matchers::Approx(logits[0]).margin(1e-5));
}

TEST_CASE("all ranks refuse arrays that do not belong together, naming the rank") {
  std::array<std::vector<std::string>, 2> messages;
  run_on_threads(2, [&](Communicator& communicator) {
    const auto attempt = [&](const Tensor& inputs, const Tensor& labels) {
      try {
        data::from_rank_tensors(data::Peers::of(communicator), inputs, labels);
      } catch (const InputError& error) {
        messages[communicator.rank()].emplace_back(error.what());
      }
    };
    const int rank = communicator.rank();
    attempt(Tensor(DType::f32, {2, 3 + rank}), Tensor(DType::i32, {2}));
    attempt(Tensor(rank == 0 ? DType::f32 : DType::u8, {2, 3}), Tensor(DType::i32, {2}));
    attempt(Tensor(DType::f32, {2, 3}), Tensor(DType::i32, {2 + rank}));
    attempt({}, {});
  });
  REQUIRE(messages[0].size() == 4);
  CHECK(messages[0] == messages[1]);
  CHECK_THAT(messages[0][0], mentions("rank 1 has f32 [4]"));
  CHECK_THAT(messages[0][1], mentions("made of u8"));
  CHECK_THAT(messages[0][2], mentions("on rank 1") && mentions("3 labels"));
  CHECK_THAT(messages[0][3], mentions("no rank has an example"));
}

/// How two unshuffled epochs of 12 examples, in steps of 6, went on one rank.
struct BadOutcome {
  /// Of each step without a veto.
  Ids examples;
  Ids bad;
  std::string error;

  bool operator==(const BadOutcome&) const = default;
};

/// Starts each step before the last one's result is in, as on a GPU.
BadOutcome train_with_bad(int ranks, const std::set<std::int64_t>& ids, std::int64_t limit) {
  std::vector<BadOutcome> outcomes(ranks);
  on_ranks(ranks, [&](Strategy& strategy) {
    Trainer trainer(strategy, tiny_model(), optim::Sgd{});
    data::Loader loader(with_bad(tiny_data(12), ids),
                        data::Sampler(12, {.batch_size = 6, .shuffle = false, .ranks = ranks}),
                        {.rank = strategy.rank(), .steps = 4, .skip_bad = true});
    BadOutcome& outcome = outcomes[strategy.rank()];
    BadExamples bad(strategy.context(), limit, outcome.bad);
    std::deque<BadExamples::Messages> unfinished;
    const auto start = [&] {
      const data::Batch* batch = outcome.error.empty() ? loader.next() : nullptr;
      if (batch == nullptr) return;
      StepOptions options;
      unfinished.push_back(bad.before_step(*batch, options));
      trainer.start_step(*batch, options);
    };
    for (start(); !unfinished.empty(); unfinished.pop_front()) {
      start();
      const StepResult result = trainer.finish_step();
      if (!result.vetoed) outcome.examples.push_back(result.examples);
      if (const auto error = bad.after_step(result, unfinished.front()))
        outcome.error = error->what();
    }
  });
  CHECK(std::count(outcomes.begin(), outcomes.end(), outcomes[0]) == ranks);
  return outcomes[0];
}

TEST_CASE("bad examples count once, whichever ranks meet them and however often") {
  const int ranks = GENERATE(1, 3);
  CHECK(train_with_bad(ranks, {0, 1, 5, 9}, 4) == BadOutcome{{3, 5, 3, 5}, {0, 1, 5, 9}, ""});

  const BadOutcome strict = train_with_bad(ranks, {9}, 0);
  CHECK(strict.examples == Ids{6});
  CHECK(strict.bad.empty());
  CHECK_THAT(strict.error, mentions("record 9\nis bad") && mentions("`FitOptions::skip_bad = N`"));

  const BadOutcome passed = train_with_bad(ranks, {2, 9}, 1);
  CHECK(passed.examples == Ids{5});
  CHECK(passed.bad == Ids{2});
  CHECK_THAT(passed.error, mentions("record 9") && mentions("`FitOptions::skip_bad = 1` allows"));
}

TEST_CASE("a limit that no rank passes alone still ends the run") {
  const BadOutcome outcome = train_with_bad(3, {6, 11}, 1);
  CHECK_THAT(outcome.error, mentions("record 11"));
  CHECK(outcome.bad == Ids{6, 11});
  on_ranks(1, [&](Strategy& strategy) {
    Ids left_out = outcome.bad;
    CHECK_THROWS_WITH(BadExamples(strategy.context(), 1, left_out),
                      mentions("`FitOptions::skip_bad = 2` or more"));
  });
}

TEST_CASE("bad validation examples count against the same limit") {
  std::array<BadOutcome, 2> outcomes;
  on_ranks(2, [&](Strategy& strategy) {
    BadOutcome& outcome = outcomes[strategy.rank()];
    Trainer trainer(strategy, tiny_model(), optim::Sgd{});
    for (const std::int64_t limit : {3, 2}) {
      Ids left_out{0};
      BadExamples bad(strategy.context(), limit, left_out);
      const data::Dataset validation = bad.watch(with_bad(tiny_data(10), {0, 7}));
      for (int pass = 0; pass < 2 && outcome.error.empty(); ++pass) {
        outcome.examples.push_back(trainer.evaluate(validation, 4).examples);
        if (const auto error = bad.after_evaluation()) outcome.error = error->what();
      }
      outcome.bad.push_back(std::ssize(left_out));
    }
  });
  CHECK(outcomes[0] == outcomes[1]);
  CHECK(outcomes[0].examples == Ids{8, 8, 8});
  CHECK(outcomes[0].bad == Ids{3, 1});
  CHECK_THAT(outcomes[0].error, mentions("record 7"));
}

TEST_CASE("a predictor may leave bad examples out of an evaluation, but never of a prediction") {
  const TempDir dir;
  const auto weights = dir.path() / "model.safetensors";
  on_ranks(1, [&](Strategy& strategy) {
    Trainer(strategy, tiny_model(), optim::Sgd{}).save(weights);
    Predictor predictor(strategy, tiny_model(), {.weights = weights, .skip_bad = 1});
    const data::Dataset dataset = with_bad(tiny_data(10), {7});
    CHECK(predictor.evaluate(dataset, 4).examples == 9);
    CHECK_THROWS_WITH(predictor.evaluate(with_bad(dataset, {2}), 4), mentions("record 7"));
    CHECK_THROWS_WITH(logits_of(predictor, dataset), mentions("record 7"));
    Ids left_out;
    CHECK_THROWS_WITH(
        logits_of(predictor, BadExamples(strategy.context(), 1, left_out).watch(dataset)),
        mentions("record 7"));
  });
}

}  // namespace
}  // namespace lockstep::test
