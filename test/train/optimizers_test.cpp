// Optimizers, groups and the moving average, each against its formula in doubles.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <valarray>
#include <vector>

#include "device/delayed_device.hpp"
#include "support/catch.hpp"
#include "support/temp_dir.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

using Doubles = std::valarray<double>;

/// Between its first layer and its head lie a kernel, a wide matrix and a tall one. They fill
/// several buckets.
Model layered_model() {
  return Model([](Graph& graph) {
    Value x = nn::conv2d("stem", graph.input("image", {2, 6, 6}), {.channels = 5, .padding = 1});
    x = nn::conv2d("conv", nn::tanh(x), {.channels = 20, .padding = 1, .bias = false});
    x = nn::tanh(nn::linear("wide", nn::flatten(nn::tanh(nn::batch_norm("norm", x))), 23));
    x = nn::linear("head", nn::tanh(nn::linear("tall", x, 715)), 4);
    graph.minimize(nn::cross_entropy(x, graph.labels("label")));
  });
}

Doubles in_doubles(const Tensor& tensor) {
  const Tensor wide = tensor.to(DType::f64);
  return {wide.values<double>().data(), wide.values<double>().size()};
}

double length_of(const Doubles& x) {
  return std::sqrt((x * x).sum());
}

/// One parameter, as a formula sees it in one step.
struct Exact {
  Doubles& state(const std::string& key) { return states.try_emplace(key, w.size()).first->second; }
  /// The decay that applies to this parameter.
  double decay(double setting) const {
    return name.ends_with("bias") || name.starts_with("norm") ? 0 : setting;
  }

  std::string name;
  std::size_t rows = 0;
  Doubles w;
  Doubles g;
  int step = 0;
  /// What the schedule multiplies every rate by.
  double factor = 1;
  std::map<std::string, Doubles> states;
};
using ExactRule = std::function<void(Exact&)>;

ExactRule exact_sgd(const optim::Sgd& sgd) {
  return [=](Exact& p) {
    const Doubles g = p.g + p.decay(sgd.weight_decay) * p.w;
    Doubles& velocity = p.state("velocity");
    velocity = sgd.momentum * velocity + g;
    p.w -= p.factor * sgd.lr * (sgd.nesterov ? Doubles(g + sgd.momentum * velocity) : velocity);
  };
}

ExactRule exact_adam(const optim::AdamW& adam, bool l2_penalty = false) {
  return [=](Exact& p) {
    const double lr = p.factor * adam.lr;
    const double decay = p.decay(adam.weight_decay);
    const Doubles g = p.g + (l2_penalty ? decay : 0) * p.w;
    Doubles& mean = p.state("mean");
    Doubles& square = p.state("square");
    mean = adam.beta1 * mean + (1 - adam.beta1) * g;
    square = adam.beta2 * square + (1 - adam.beta2) * g * g;
    if (!l2_penalty) p.w *= 1 - lr * decay;
    p.w -= lr * mean / (1 - std::pow(adam.beta1, p.step)) /
           (std::sqrt(square / (1 - std::pow(adam.beta2, p.step))) + adam.epsilon);
  };
}

Doubles transposed(const Doubles& x, std::size_t rows) {
  const std::size_t columns = x.size() / rows;
  Doubles result(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) result[i % columns * rows + i / columns] = x[i];
  return result;
}

/// [rows, k] times [k, columns].
Doubles product(const Doubles& a, const Doubles& b, std::size_t rows) {
  const std::size_t inner = a.size() / rows;
  const std::size_t columns = b.size() / inner;
  Doubles result(rows * columns);
  for (std::size_t i = 0; i < a.size(); ++i) {
    double* const to = &result[i / inner * columns];
    const double* const from = &b[i % inner * columns];
    const double factor = a[i];
    for (std::size_t j = 0; j < columns; ++j) to[j] += factor * from[j];
  }
  return result;
}

Doubles newton_schulz(Doubles x, std::size_t rows) {
  const std::size_t columns = x.size() / rows;
  if (rows > columns) return transposed(newton_schulz(transposed(x, rows), columns), columns);
  x /= length_of(x);
  for (int iteration = 0; iteration < 5; ++iteration) {
    const Doubles a = product(x, transposed(x, rows), rows);
    x = 3.4445 * x + product(-4.7750 * a + 2.0315 * product(a, a, rows), x, rows);
  }
  return x;
}

ExactRule exact_muon(const optim::Muon& muon) {
  return [=](Exact& p) {
    if (!std::set<std::string>{"conv.weight", "wide.weight", "tall.weight"}.contains(p.name)) {
      return exact_adam({muon.lr, muon.beta1, muon.beta2, muon.epsilon, muon.weight_decay})(p);
    }
    const double lr = p.factor * muon.lr;
    Doubles& buffer = p.state("momentum");
    buffer = muon.momentum * buffer + (1 - muon.momentum) * p.g;
    const Doubles x = newton_schulz((1 - muon.momentum) * p.g + muon.momentum * buffer, p.rows);
    const auto longer_side = static_cast<double>(std::max(p.rows, p.w.size() / p.rows));
    p.w = p.w * (1 - lr * muon.weight_decay) - lr * 0.2 * std::sqrt(longer_side) * x;
  };
}

/// It is not element-wise, and has a state of another shape than the weight's.
const optim::Custom novograd{"novograd", 0.05, 0.1, [](optim::Parameter& p) {
                               Value& square = p.state("square", {});
                               Value& velocity = p.state("velocity");
                               square += (nn::sum(nn::square(p.gradient)) - square) / p.step;
                               velocity = 0.9 * velocity + p.gradient / (nn::sqrt(square) + 0.01) +
                                          p.weight_decay * p.weight;
                               p.weight -= p.lr * velocity;
                             }};

void exact_novograd(Exact& p) {
  double& square = p.state("square")[0];
  Doubles& velocity = p.state("velocity");
  square += ((p.g * p.g).sum() - square) / p.step;
  velocity = 0.9 * velocity + p.g / (std::sqrt(square) + 0.01) + p.decay(0.1) * p.w;
  p.w -= p.factor * 0.05 * velocity;
}

/// What a trainer went through, as rank 0 saw it.
struct History {
  /// Before the first step, and after each.
  std::vector<TensorMap> states;
  std::vector<TensorMap> gradients;
};

struct Steps {
  int ranks = 1;
  TrainerOptions options;
  int first = 0;
  int end = 3;
  TensorMap start;
  bool delayed = false;
};

double schedule_at(int step) {
  return 1 - 0.2 * (step % 4);
}

/// Takes clipped steps at changing rates. A vetoed step follows each, and must change nothing.
History record_steps(const optim::Optimizer& optimizer, Steps steps) {
  steps.options.clip_norm = 0.4;
  History history;
  run_on_threads(steps.ranks, [&](Communicator& communicator) {
    Strategy strategy =
        steps.delayed
            ? strategy_on(communicator, make_delayed_device())
            : Strategy(communicator, {.device = DeviceKind::cpu, .threads = 1, .log = nullptr});
    Trainer trainer(strategy, layered_model(), optimizer, steps.options);
    if (!steps.start.empty()) trainer.restore(steps.start);
    History own{{trainer.state()}};
    data::Loader loader = trainer.loader(
        tiny_data(64), {.steps = steps.end, .batch_size = 32, .steps_taken = steps.first});
    for (int step = steps.first; const data::Batch* batch = loader.next(); ++step) {
      trainer.step(*batch, {.lr = schedule_at(step) * optim::learning_rate(optimizer)});
      own.gradients.push_back(trainer.gradients());
      trainer.step(*batch, {.veto = true});
      own.states.push_back(trainer.state());
    }
    trainer.check_replicas();
    if (strategy.rank() == 0) history = std::move(own);
  });
  return history;
}

/// The formula gets the gradients that the trainer had. Each parameter must end within 0.01% of the
/// way that it went.
void check_follows(const History& history, const ExactRule& formula) {
  REQUIRE(history.gradients.at(0).size() == 11);
  for (const auto& [name, unused] : history.gradients[0]) {
    CAPTURE(name);
    const Tensor& first = history.states[0].at(name);
    Exact p{name, static_cast<std::size_t>(first.shape()[0]), in_doubles(first)};
    for (const TensorMap& gradients : history.gradients) {
      p.g = in_doubles(gradients.at(name));
      p.factor = schedule_at(p.step++);
      formula(p);
    }
    const double rounding = 2e-7 * length_of(p.w);
    CHECK(length_of(in_doubles(history.states.back().at(name)) - p.w) <=
          1e-4 * length_of(p.w - in_doubles(first)) + rounding);
  }
}

Steps any_split() {
  const int split = GENERATE(0, 1, 2);
  UNSCOPED_INFO("split " << split);
  return {split == 0 ? 1 : 3,
          {.update = split == 2 ? UpdateMode::sharded : UpdateMode::replicated}};
}

/// The parameters that have a tensor of state with this key.
std::set<std::string> having_state(const TensorMap& state, const std::string& key) {
  const std::string prefix = "optimizer/" + key + "/";
  std::set<std::string> names;
  for (const auto& [name, tensor] : state) {
    if (name.starts_with(prefix)) names.insert(name.substr(prefix.size()));
  }
  return names;
}

}  // namespace

TEST_CASE("Muon follows its formula, sharded or not", "[optim]") {
  const optim::Muon muon{.lr = 0.02};
  check_follows(record_steps(muon, any_split()), exact_muon(muon));
}

TEST_CASE("Muon leaves embeddings, first layers and heads to AdamW", "[optim]") {
  const TrainerOptions options{.recompute = GENERATE(Recompute::none, Recompute::on)};
  const auto taken = [&](const std::function<Value(Graph&)>& logits) {
    const Model model([&](Graph& graph) {
      const Value scores = logits(graph);
      graph.minimize(nn::cross_entropy(scores, graph.labels("label")));
    });
    std::set<std::string> names;
    on_ranks(1, [&](Strategy& strategy) {
      names = having_state(Trainer(strategy, model, optim::Muon{}, options).state(), "momentum");
    });
    return names;
  };
  CHECK(taken([](Graph& graph) {
          Value x = nn::embedding("words", graph.input("ids", {5}, DType::i32), {9, 8});
          x = nn::add_positions("positions", x, 5);
          x += nn::linear("out", nn::attention(nn::linear("qkv", x, 24), 2, true), 8);
          return nn::linear(nn::mean(x, 0), graph.parameter("words.weight", {9, 8}));
        }) == std::set<std::string>{"out.weight", "qkv.weight"});
  // These sums are fused into the layers, which must not make them look hidden.
  CHECK(taken([](Graph& graph) {
          const Value input = graph.input("x", {6});
          Value x = nn::linear("first", input, 8) + nn::linear("also_first", input, 8);
          x = nn::relu(nn::linear("hidden", nn::relu(x), 8));
          return nn::linear("head", x, 4) + nn::linear("also_head", x, 4);
        }) == std::set<std::string>{"hidden.weight"});
}

TEST_CASE("Nesterov's momentum and Adam follow their formulas", "[optim]") {
  const Steps steps = any_split();
  const optim::Sgd sgd{.lr = 0.1, .momentum = 0.9, .weight_decay = 0.1, .nesterov = true};
  check_follows(record_steps(sgd, steps), exact_sgd(sgd));
  check_follows(record_steps(optim::Adam{0.01, 0.8, 0.9, 1e-4, 0.1}, steps),
                exact_adam({0.01, 0.8, 0.9, 1e-4, 0.1}, true));
}

TEST_CASE("each group has its own optimizer, rate and decay, and the first match wins", "[optim]") {
  const optim::Sgd biases{.lr = 0.3, .momentum = 0.5};
  const optim::AdamW wide{.lr = 0.002, .weight_decay = 0.5};
  const optim::Muon rest{.lr = 0.02};
  const optim::Groups groups{
      {{"*.bias", biases}, {"wide", wide}, {"head", novograd}, {"stem", optim::Sgd{.lr = 0}}},
      rest};
  check_follows(record_steps(groups, any_split()), [&](Exact& p) {
    if (p.name.ends_with(".bias")) return exact_sgd(biases)(p);
    if (p.name == "wide.weight") return exact_adam(wide)(p);
    if (p.name == "head.weight") return exact_novograd(p);
    if (p.name != "stem.weight") exact_muon(rest)(p);
  });
}

TEST_CASE("groups that all have one optimizer give its bytes", "[optim]") {
  const Steps steps{2, {.update = GENERATE(UpdateMode::replicated, UpdateMode::sharded)}, 0, 2};
  const auto check = [&](const auto& optimizer) {
    const optim::Groups groups{{{"*.bias", optimizer}, {"wide", optimizer}}, optimizer};
    CHECK((record_steps(groups, steps).states == record_steps(optimizer, steps).states));
  };
  check(optim::Lamb{});
  check(optim::Lars{});
}

TEST_CASE("a user's optimizer is clipped, sharded, and resumed on other ranks", "[optim]") {
  History history = record_steps(novograd, any_split());
  double squares = 0;
  for (const auto& [name, gradient] : history.gradients[0]) {
    squares += std::pow(length_of(in_doubles(gradient)), 2);
  }
  CHECK(std::fabs(std::sqrt(squares) - 0.4) < 1e-5);
  CHECK(history.states.back().at("optimizer/square/wide.weight").shape() == Shape{});
  const History resumed =
      record_steps(novograd, {2, {.update = UpdateMode::sharded}, 3, 5, history.states.back()});
  CHECK((resumed.states[0] == history.states.back()));
  history.states.push_back(resumed.states.back());
  history.gradients.insert(history.gradients.end(), resumed.gradients.begin(),
                           resumed.gradients.end());
  check_follows(history, exact_novograd);
}

TEST_CASE("a device that runs behind the host gives the CPU's bits with any rules", "[optim]") {
  const optim::Groups groups{{{"head", novograd}}, optim::Muon{}};
  Steps steps{2, {.update = UpdateMode::sharded, .ema = 0.5}, 0, 2};
  const History on_cpu = record_steps(groups, steps);
  steps.delayed = true;
  CHECK((record_steps(groups, steps).states == on_cpu.states));
}

TEST_CASE("recorded rules keep the promises of exact training and of local SGD", "[optim]") {
  const optim::Groups groups{{{"head", novograd}}, optim::Muon{}};
  const TrainerOptions exact{.micro_batch = 8, .exact = true, .ema = 0.5};
  CHECK((record_steps(groups, {3, exact, 0, 2}).states ==
         record_steps(groups, {1, exact, 0, 2}).states));

  on_ranks(2, [&](Strategy& strategy) {
    Trainer trainer(strategy, layered_model(), groups, {.sync_every = 2, .ema = 0.5});
    // It throws if the ranks end with different weights, state or averages.
    trainer.fit(tiny_data(32), {.steps = 4, .batch_size = 8});
  });
}

TEST_CASE("recorded rules are sharded where that pays, or where ranks round apart", "[optim]") {
  const auto is_sharded = [](const optim::Optimizer& optimizer, int threads_of_rank_1) {
    std::array<bool, 2> sharded{};
    run_on_threads(2, [&](Communicator& communicator) {
      Strategy strategy(
          communicator,
          {.device = DeviceKind::cpu, .threads = communicator.rank() == 1 ? threads_of_rank_1 : 1});
      sharded.at(strategy.rank()) =
          Trainer(strategy, layered_model(), optimizer).plan(8).ends_with("sharded");
    });
    return sharded[0] && sharded[1];
  };
  CHECK(is_sharded(optim::Muon{}, 1));
  CHECK(is_sharded(novograd, 2));
  CHECK_FALSE(is_sharded(novograd, 1));
  CHECK_FALSE(is_sharded(optim::AdamW{}, 2));
}

TEST_CASE("the moving average follows its formula, and does not change the training", "[optim]") {
  Steps steps = any_split();
  steps.end = 7;
  const optim::Sgd sgd{.lr = 0.1};
  const History plain = record_steps(sgd, steps);
  // From step 4 on, the decay is no longer cut short.
  steps.options.ema = 0.2;
  const History averaged = record_steps(sgd, steps);
  const TensorMap& end = averaged.states.back();
  CHECK(having_state(end, "ema/latest").size() == 13);
  for (const std::string& name : having_state(end, "ema/latest")) {
    CAPTURE(name);
    CHECK((end.at("optimizer/ema/latest/" + name) == plain.states.back().at(name)));
    Doubles average = in_doubles(plain.states[0].at(name));
    for (int step = 1; step <= steps.end; ++step) {
      const double decay = std::min(0.2, (step - 1.0) / (step + 9.0));
      average = decay * average + (1 - decay) * in_doubles(plain.states[step].at(name));
      CHECK(length_of(in_doubles(averaged.states[step].at(name)) - average) <=
            3e-7 * length_of(average));
    }
    CHECK((end.at(name) != plain.states.back().at(name)));
  }
}

TEST_CASE("targets that the model picks itself are counted with the latest weights", "[optim]") {
  const Model model([](Graph& graph) {
    const Value logits = nn::linear("head", nn::flatten(graph.input("image", {2, 6, 6})), 4);
    const Value labels = graph.labels("label");
    const Value is_unsure = nn::amax(nn::softmax(logits, 0), 0) < 0.5;
    graph.minimize("all", nn::cross_entropy(logits, labels));
    graph.minimize("unsure", nn::cross_entropy(logits, nn::where(is_unsure, labels, -1)));
  });
  on_ranks(1, [&](Strategy& strategy) {
    Trainer plain(strategy, model, optim::Sgd{.lr = 0.2});
    Trainer averaged(strategy, model, optim::Sgd{.lr = 0.2}, {.ema = 0.99});
    train_steps(plain, tiny_data(32), 16, 30);
    train_steps(averaged, tiny_data(32), 16, 30);
    CHECK((averaged.state().at("optimizer/ema/latest/head.weight") ==
           plain.variables().at("head.weight")));
  });
}

TEST_CASE("the moving average is what is evaluated and saved", "[optim]") {
  const TempDir folder;
  const auto path = folder.path() / "average.safetensors";
  on_ranks(1, [&](Strategy& strategy) {
    Trainer trainer(strategy, layered_model(), optim::AdamW{}, {.ema = 0.9});
    CHECK((trainer.variables() == Trainer(strategy, layered_model(), optim::AdamW{}).variables()));
    train_steps(trainer, tiny_data(16), 8, 4);
    trainer.save(path);
    const TensorMap state = trainer.state();
    CHECK((io::read_safetensors(path).at("wide.weight") == state.at("wide.weight")));
    CHECK((state.at("wide.weight") != state.at("optimizer/ema/latest/wide.weight")));
    Trainer loaded(strategy, layered_model(), optim::AdamW{}, {.init = path});
    CHECK((loaded.variables() == trainer.variables()));
    CHECK(loaded.evaluate(tiny_data(16), 8).metrics == trainer.evaluate(tiny_data(16), 8).metrics);
  });
}

TEST_CASE("optimizers that cannot work are refused", "[optim]") {
  const auto start = [](const optim::Optimizer& optimizer, const TrainerOptions& options = {}) {
    on_ranks(1, [&](Strategy& strategy) { Trainer(strategy, tiny_model(), optimizer, options); });
  };
  const optim::Sgd sgd;
  CHECK_THROWS_WITH(start(optim::Sgd{.nesterov = true}), mentions("needs a `Sgd::momentum`"));
  CHECK_THROWS_WITH(start(optim::Muon{.momentum = 1}), mentions("momentum must be"));
  CHECK_THROWS_WITH(start(sgd, {.ema = 1}), mentions("`TrainerOptions::ema` must be"));
  CHECK_THROWS_WITH(start(sgd, {.ema = -0.5}), mentions("`TrainerOptions::ema` must be"));
  CHECK_THROWS_WITH(start(optim::Groups{{{"tail", sgd}}, sgd}), mentions("matches \"tail\""));
  CHECK_THROWS_WITH(start(optim::Groups{{{"head", sgd}, {"head.bias", sgd}}, sgd}),
                    mentions("earlier groups take all"));
  CHECK_THROWS_WITH(start(optim::Groups{{{"head", sgd}}, optim::Sgd{.lr = 0}}),
                    mentions("train_only"));
  CHECK_THROWS_WITH(start(optim::Custom{.name = "empty"}), mentions("`Custom::rule`"));

  const auto with_rule = [&](const std::function<void(optim::Parameter&)>& rule) {
    start(optim::Custom{.name = "own", .rule = rule});
  };
  CHECK_THROWS_WITH(
      with_rule([](auto& p) { p.weight = nn::sum(p.weight); }),
      mentions("\"own\" cannot update head.") && mentions("the rule makes it f32 []"));
  CHECK_THROWS_WITH(with_rule([](auto& p) { p.state("m") += p.gradient; }),
                    mentions("never assigns to the weight"));
  CHECK_THROWS_WITH(with_rule([](auto& p) { p.weight -= p.state("m") + p.gradient; }),
                    mentions("never assigns to the state \"m\""));
  CHECK_THROWS_WITH(with_rule([](auto& p) { p.state("m") = p.state("m", {7}); }),
                    mentions("is used as"));
  CHECK_THROWS_WITH(
      with_rule([](auto& p) { p.weight += nn::randn("noise", p.weight.graph(), {}); }),
      mentions("cannot depend on an example"));
  CHECK_THROWS_WITH(with_rule([](auto& p) { p.weight += p.weight.graph().parameter("b", {}); }),
                    mentions("cannot declare"));
}

TEST_CASE("ranks whose rules differ are refused", "[optim]") {
  const auto differ = [](Strategy& strategy) {
    const auto rule = [&](optim::Parameter& p) { p.weight -= (2 + strategy.rank()) * p.gradient; };
    Trainer(strategy, tiny_model(), optim::Custom{.name = "own", .rule = rule});
  };
  CHECK_THROWS_WITH(on_ranks(2, differ), mentions("the ranks differ in the optimizer's rule"));
}

}  // namespace lockstep::test
