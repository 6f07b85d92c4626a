// Asynchronous training against its formulas, each stated for one process. They take a gradient, or
// a rank's inner step, from an ordinary trainer.
#include <deque>

#include "graph/program.hpp"
#include "support/catch.hpp"
#include "train/stale_job.hpp"

namespace lockstep::test {
namespace {

/// One loader for each rank.
std::deque<data::Loader> batches_of(const StaleJob& job, int ranks) {
  const data::Sampler sampler(*job.data, {.batch_size = job.fit.batch_size, .ranks = ranks});
  std::deque<data::Loader> loaders;
  for (int rank = 0; rank < ranks; ++rank) {
    loaders.emplace_back(job.data, sampler,
                         data::LoaderOptions{.rank = rank, .steps = job.fit.steps});
  }
  return loaders;
}

double rate_of(const StaleJob& job, std::int64_t step) {
  return job.fit.schedule.rate(optim::learning_rate(job.optimizer), step, job.fit.steps);
}

Trainer ordinary_trainer(Strategy& strategy, const StaleJob& job, const optim::Optimizer& inner) {
  return {strategy,
          job.model,
          inner,
          {.micro_batch = job.trainer.micro_batch,
           .clip_norm = job.trainer.clip_norm,
           .batch_norm = BatchNorm::local,
           .freeze = job.trainer.freeze,
           .ema = job.trainer.ema}};
}

/// SGD with momentum, in which the gradient of step t and its rate are applied in step t + S.
TensorMap with_delayed_gradients(Strategy& strategy, const StaleJob& job, float momentum) {
  Trainer trainer = ordinary_trainer(strategy, job, optim::Sgd{.momentum = 0});
  TensorMap state = trainer.state();
  TensorMap velocity;
  std::deque<std::pair<TensorMap, double>> under_way;
  std::deque batches = batches_of(job, 1);
  for (std::int64_t step = 0; step < job.fit.steps; ++step) {
    trainer.restore(state);
    trainer.step(*batches[0].next());
    under_way.emplace_back(trainer.gradients(), rate_of(job, step));
    const std::int64_t stay = step + 1 < job.fit.steps ? job.trainer.staleness : 0;
    for (; std::ssize(under_way) > stay; under_way.pop_front()) {
      const auto& [gradients, lr] = under_way.front();
      for (const auto& [name, gradient] : gradients) {
        Tensor& v = velocity.try_emplace(name, DType::f32, gradient.shape()).first->second;
        for (std::size_t i = 0; const float g : gradient.values<float>()) {
          v.values<float>()[i] = momentum * v.values<float>()[i] + g;
          state.at(name).values<float>()[i] -= static_cast<float>(lr) * v.values<float>()[i];
          ++i;
        }
      }
    }
  }
  return state;
}

/// One trained weight, with all that the outer optimizer knows of it.
struct OuterWeight {
  std::string tensor;
  std::int64_t index = 0;
  /// It departs after the steps t, from 0, with t % K == turn.
  std::int64_t turn = 0;
  double outer = 0;
  double velocity = 0;
  /// The mean change that is under way, and by rank the weight and the examples at its departure.
  double change = 0;
  std::vector<double> sent;
  std::vector<double> examples;
};

/// The weights lie in the order of backward, each tensor on new lines of 16. F = min(K, 256, lines)
/// fragments share the lines evenly, and the steps of a round too.
std::vector<OuterWeight> outer_weights(const StaleJob& job, const TensorMap& state) {
  const Program program = build_program(
      job.model, Mode::training, {.batch_norm = BatchNorm::local, .freeze = job.trainer.freeze});
  std::vector<OuterWeight> weights;
  std::vector<std::int64_t> line_of;
  std::int64_t lines = 0;
  for (const NamedValue& gradient : program.gradients) {
    const std::string name = (job.trainer.ema > 0 ? "optimizer/ema/latest/" : "") + gradient.name;
    const std::vector<double> zeros(job.ranks());
    for (std::int64_t index = 0; const float value : state.at(name).values<float>()) {
      line_of.push_back(lines + index / 16);
      weights.push_back({name, index++, 0, value, 0, 0, zeros, zeros});
    }
    lines = line_of.back() + 1;
  }
  const std::int64_t round = job.trainer.sync_every;
  const std::int64_t fragments = std::min({round, std::int64_t{256}, lines});
  for (std::size_t at = 0; at < weights.size(); ++at) {
    std::int64_t fragment = 0;
    while ((fragment + 1) * lines / fragments <= line_of[at]) ++fragment;
    weights[at].turn = ceil_div((fragment + 1) * round, fragments) - 1;
  }
  return weights;
}

/// Returns each rank's last state, and its examples.
std::pair<std::vector<TensorMap>, std::vector<double>> with_outer_optimizer(Strategy& strategy,
                                                                            const StaleJob& job) {
  Trainer trainer = ordinary_trainer(strategy, job, job.optimizer);
  std::vector<TensorMap> states(job.ranks(), trainer.state());
  std::vector<double> examples(job.ranks());
  std::vector<OuterWeight> weights = outer_weights(job, states[0]);
  std::deque batches = batches_of(job, job.ranks());
  const std::int64_t round = job.trainer.sync_every;
  const std::int64_t staleness = job.trainer.staleness;
  const double momentum = job.trainer.outer_momentum.value();

  const auto own = [&](int r, const OuterWeight& w) -> float& {
    return states[r].at(w.tensor).values<float>()[w.index];
  };
  const auto depart = [&](OuterWeight& w) {
    double sum = 0;
    double count = 0;
    for (int r = 0; r < job.ranks(); ++r) {
      const double n = examples[r] - std::exchange(w.examples[r], examples[r]);
      w.sent[r] = own(r, w);
      sum += n * (w.outer - w.sent[r]);
      count += n;
    }
    w.change = sum / count;
  };
  const auto land = [&](OuterWeight& w) {
    w.velocity = momentum * w.velocity + w.change;
    w.outer -= job.trainer.outer_lr.value() * (w.change + momentum * w.velocity);
    for (int r = 0; r < job.ranks(); ++r) {
      own(r, w) = static_cast<float>(w.outer + own(r, w) - w.sent[r]);
    }
  };

  for (std::int64_t step = 0; step < job.fit.steps; ++step) {
    for (int r = 0; r < job.ranks(); ++r) {
      trainer.restore(states[r]);
      const StepResult result = trainer.step(*batches[r].next(), {.lr = rate_of(job, step)});
      examples[r] += static_cast<double>(result.examples);
      states[r] = trainer.state();
    }
    for (OuterWeight& w : weights) {
      if (staleness > 0 && step >= staleness && (step - staleness) % round == w.turn) land(w);
      if (step % round == w.turn) depart(w);
      if (staleness == 0 && step % round == w.turn) land(w);
    }
  }
  return {states, examples};
}

}  // namespace

TEST_CASE("delayed gradients follow their formula on any ranks") {
  const int seed = GENERATE(range(0, 24));
  CAPTURE(seed);
  Dice dice(seed);
  StaleJob job = draw_stale_job(dice, false);
  const float momentum = dice.pick({0.0F, 0.5F});
  job.optimizer = optim::Sgd{.lr = 0.1, .momentum = momentum};
  TensorMap expected;
  on_ranks(1, [&](Strategy& one) { expected = with_delayed_gradients(one, job, momentum); });
  const StaleJob::Outcome outcome = job.run();
  CHECK(distance(outcome.model, expected) < 1e-4 * distance(outcome.start, expected));
  CHECK(outcome.state.at("optimizer/steps").values<std::int64_t>()[0] == job.fit.steps);
}

TEST_CASE("rounds follow the outer optimizer's formula, and the model is the ranks' average") {
  const int seed = GENERATE(range(0, 32));
  CAPTURE(seed);
  Dice dice(seed);
  const StaleJob job = draw_stale_job(dice, true);
  std::vector<TensorMap> states;
  std::vector<double> examples;
  on_ranks(1, [&](Strategy& one) { std::tie(states, examples) = with_outer_optimizer(one, job); });
  const StaleJob::Outcome outcome = job.run();

  // The counts, which are i64, are those of rank 0, since it has an example in every step.
  const auto all = static_cast<double>(outcome.result.examples_seen);
  TensorMap average = states[0];
  for (auto& [name, tensor] : average) {
    for (std::int64_t i = 0; tensor.dtype() == DType::f32 && i < tensor.shape().elements(); ++i) {
      double sum = 0;
      for (int r = 0; r < job.ranks(); ++r)
        sum += examples[r] * states[r].at(name).values<float>()[i];
      tensor.values<float>()[i] = static_cast<float>(sum / all);
    }
  }
  // The counts of batches would dwarf the rest.
  TensorMap start = outcome.start;
  std::erase_if(start, [](const auto& entry) { return entry.second.dtype() != DType::f32; });
  const double tolerance = 1e-4 * distance(start, average);
  CHECK(distance(outcome.model, average) < tolerance);
  CHECK(distance(average, outcome.state) < tolerance);
  for (int r = 0; r < job.ranks(); ++r) {
    TensorMap own;
    for (const auto& [name, tensor] : states[r]) {
      const auto found =
          outcome.state.find("optimizer/async/rank/" + std::to_string(r) + '/' + name);
      if (found != outcome.state.end()) own[name] = found->second;
    }
    CHECK(own.contains("optimizer/steps"));
    CHECK(distance(own, states[r]) < tolerance);
  }
}

}  // namespace lockstep::test
