// Choosing which parameters train and which start anew, reading their gradients, and a schedule of
// one's own.
#include <array>

#include "support/catch.hpp"
#include "support/temp_dir.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

Model two_layers(std::int64_t hidden) {
  return Model([=](Graph& graph) {
    Value x = nn::linear("body", nn::flatten(graph.input("input", {2, 6, 6})), 8);
    x = nn::relu(nn::linear("neck", nn::batch_norm("norm", x), hidden));
    x = nn::linear("head", x, 4, {.head = true});
    graph.minimize(nn::cross_entropy(x, graph.labels("label")));
  });
}

}  // namespace

TEST_CASE("train_only changes what it covers and freeze does not, and nothing else") {
  on_ranks(1, [](Strategy& strategy) {
    Trainer trainer(strategy, two_layers(5), optim::AdamW{},
                    {.freeze = {"neck.bias"}, .train_only = {"head", "ne*"}});
    const TensorMap before = trainer.variables();
    train_steps(trainer, tiny_data(8), 8, 2);
    for (const auto& [name, value] : trainer.variables()) {
      INFO(name);
      CHECK((value != before.at(name)) == (name.starts_with("head") || name == "neck.weight"));
    }
    CHECK_THROWS_WITH(Trainer(strategy, two_layers(5), optim::AdamW{}, {.train_only = {"tail"}}),
                      mentions("no variable to train matches \"tail\""));
  });
  CHECK_THROWS_WITH(require_trainable_head(two_layers(5), {}, {"neck"}), mentions("never learn"));
}

TEST_CASE("init_anew gives first values, also where the file has another shape") {
  const TempDir folder;
  const auto path = folder.path() / "start.safetensors";
  on_ranks(1, [&](Strategy& strategy) {
    Trainer first(strategy, two_layers(5), optim::AdamW{});
    train_steps(first, tiny_data(8), 8, 2);
    first.save(path);
    const auto start = [&](const TrainerOptions& options) {
      return Trainer(strategy, two_layers(7), optim::AdamW{}, options).variables();
    };
    const TensorMap fresh = start({.seed = 3});
    for (const auto& [name, value] :
         start({.seed = 3, .init = path, .init_anew = {"neck", "h*"}})) {
      INFO(name);
      const bool is_new = name.starts_with("neck") || name.starts_with("head");
      CHECK(value == (is_new ? fresh : first.variables()).at(name));
    }
    CHECK_THROWS_WITH(start({.init = path, .init_anew = {"neck"}}), mentions("head.weight is"));
    CHECK_THROWS_WITH(start({.init = path, .init_anew = {"tail"}}), mentions("to start anew"));
    CHECK_THROWS_WITH(start({.init_anew = {"neck"}}), mentions("needs `TrainerOptions::init`"));
  });
}

TEST_CASE("the gradients are what plain SGD subtracts, whatever the optimizer and the ranks") {
  TensorMap expected;
  on_ranks(1, [&](Strategy& strategy) {
    Trainer trainer(strategy, tiny_model(), optim::Sgd{.lr = 1}, {.clip_norm = 0.1});
    expected = trainer.variables();
    train_steps(trainer, tiny_data(7), 7, 1);
    for (const auto& [name, after] : trainer.variables()) {
      auto next = after.values<float>().begin();
      for (float& before : expected.at(name).values<float>()) before -= *next++;
    }
  });

  const UpdateMode update = GENERATE(UpdateMode::replicated, UpdateMode::sharded);
  const optim::Optimizer optimizer =
      GENERATE(optim::Optimizer(optim::AdamW{}), optim::Optimizer(optim::Lamb{}));
  std::array<TensorMap, 3> found;
  on_ranks(3, [&](Strategy& strategy) {
    Trainer trainer(strategy, tiny_model(), optimizer, {.clip_norm = 0.1, .update = update});
    train_steps(trainer, tiny_data(7), 7, 1);
    found.at(strategy.rank()) = trainer.gradients();
  });
  CHECK(distance(found[0], expected) < 1e-5);
  CHECK(found[2] == found[0]);
}

TEST_CASE("a schedule of one's own multiplies the rate") {
  optim::Schedule schedule{.warmup_steps = 2};
  schedule.multiplier = [](std::int64_t step, std::int64_t steps) {
    return 1 - static_cast<double>(step) / static_cast<double>(steps);
  };
  CHECK(schedule.rate(4, 0, 8) == 2);
  CHECK(schedule.rate(4, 6, 8) == 1);
  CHECK_THROWS_WITH(schedule.rate(4, 9, 8), mentions("gives -0.125 for step 9"));
}

}  // namespace lockstep::test
