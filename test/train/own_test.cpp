// A loop of one's own, and operations of one's own.
#include <cmath>

#include "device/delayed_device.hpp"
#include "support/catch.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

void one_number(Graph& g) {
  g.minimize(nn::tally(nn::linear("fc", g.input("x", {1}), 1)));
}

/// y = gain * x[index]. The gradient of `gain` is multiplied by `fault`.
CpuFunction pick(float fault = 1) {
  return {.name = "pick",
          .shape = [](std::span<const Shape>) { return Shape{}; },
          .forward =
              [](const CpuFunction::Forward& pass) {
                pass.output[0] = pass.input(2)[0] * pass.input(1)[pass.input<int>(0)[0]];
              },
          .backward =
              [fault](const CpuFunction::Backward& pass) {
                const int index = pass.input<int>(0)[0];
                const float dy = pass.output_gradient[0];
                pass.input_gradients[1][index] += dy * pass.input(2)[0];
                pass.input_gradients[2][0] += fault * dy * pass.input(1)[index];
              }};
}

const CpuFunction exponential{
    .name = "exp",
    .forward = [](const auto& pass) { pass.output[0] = std::exp(pass.input(0)[0]); },
    .backward =
        [](const auto& pass) {
          pass.input_gradients[0][0] += pass.output_gradient[0] * pass.output[0];
        }};

/// The function reads a label, an image in the layout of convolutions, and a function of a
/// variable.
Model picking(const CpuFunction& function) {
  return Model([function](Graph& g) {
    const Value image = nn::conv2d("conv", g.input("image", {2, 6, 6}), {.channels = 3});
    const Value y = function({g.labels("label"), image, exponential({g.parameter("gain", {})})});
    g.minimize("square", nn::tally(nn::multiply(y, y)));
    g.minimize("pull", nn::tally(nn::sigmoid(g.parameter("conv.bias", {3}))), 0.5);
  });
}

}  // namespace

TEST_CASE("a loop over the trainer's loader is fit, also if it is resumed", "[own]") {
  const TrainerOptions options{.seed = 5, .micro_batch = 2, .exact = true};
  TensorMap fitted;
  on_ranks(1, [&](Strategy& strategy) {
    Trainer trainer(strategy, tiny_model(), optim::AdamW{}, options);
    trainer.fit(tiny_data(17), {.epochs = 2, .batch_size = 7});
    fitted = trainer.state();
  });
  TensorMap state;
  const auto loop = [&](int ranks, const LoopOptions& length) {
    on_ranks(ranks, [&](Strategy& strategy) {
      Trainer trainer(strategy, tiny_model(), optim::AdamW{}, options);
      if (length.steps_taken > 0) trainer.restore(state);
      data::Loader loader = trainer.loader(tiny_data(17), length);
      while (const data::Batch* batch = loader.next()) trainer.step(*batch);
      TensorMap own = trainer.state();
      if (strategy.rank() == 0) state = std::move(own);
    });
  };
  loop(2, {.steps = 4, .batch_size = 7});
  loop(3, {.epochs = 2, .batch_size = 7, .steps_taken = 4});
  CHECK(state == fitted);
  loop(1, {.epochs = 2, .batch_size = 7, .steps_taken = 9});
  CHECK(state == fitted);
}

TEST_CASE("a loop's mistakes are refused before they change anything", "[own]") {
  const Tensor x(DType::f32, {1025});
  const auto loading = [&](const LoopOptions& options) {
    return refusal_of(one_number, [&](Trainer& trainer) {
      trainer.loader(data::from_fields({{"x", x}}), options);
    });
  };
  CHECK_THAT(loading({.batch_size = 1}), mentions("either in epochs or in steps"));
  CHECK_THAT(loading({.epochs = 1}), mentions("batch_size is 0, but must be"));

  const auto swapped = [](Graph& g) {
    const Value y = g.input("y", {1});
    g.minimize(nn::mse(nn::linear("fc", g.input("x", {1}), 1), y));
  };
  const auto check = [&](Trainer& trainer) {
    trainer.check_fits(*data::from_fields({{"x", x}, {"y", x}}));
  };
  CHECK_THAT(refusal_of(swapped, check), mentions("\"x\" is field 1, and the model's input 2"));

  const auto step = [&](Trainer& trainer) { trainer.step({{x.view()}}); };
  const auto with_dropout = [](Graph& g) {
    g.minimize(nn::tally(nn::linear("fc", nn::dropout("drop", g.input("x", {1}), 0.5F), 1)));
  };
  CHECK_THAT(refusal_of(with_dropout, step), mentions("the batch has no ids"));

  bool changed = true;
  const auto too_large = [&](Trainer& trainer) {
    const TensorMap before = trainer.variables();
    try {
      step(trainer);
    } catch (const InputError&) {
      changed = trainer.variables() != before;
      throw;
    }
  };
  CHECK_THAT(refusal_of(one_number, too_large, {.micro_batch = 1, .exact = true}),
             mentions("at most 1024 micro-batches"));
  CHECK_FALSE(changed);
}

TEST_CASE("arrays become fields, unless they do not fit", "[own]") {
  const Tensor two({2}, std::vector{1.0, 2.0});
  const auto with = [&](const Tensor& b) { return data::from_fields({{"a", two}, {"b", b}}); };
  CHECK(with(Tensor({2, 1}, std::vector<std::int64_t>{2, -1}))->fields() ==
        std::vector<data::Field>{{"a", DType::f32, {}}, {"b", DType::i32, {1}, 3}});
  CHECK(with(two)->fingerprint() != with(Tensor(DType::f32, {2}))->fingerprint());
  CHECK_THROWS_WITH(with(Tensor(DType::u8, {3})), mentions("has 2 examples, but \"b\" has 3"));
  CHECK_THROWS_WITH(with(Tensor()), mentions("\"b\" holds no examples"));
  CHECK_THROWS_WITH(with(Tensor({2}, std::vector{0.0, std::nan("")})), mentions("in example 1"));
  CHECK_THROWS_WITH(with(Tensor({2}, std::vector<std::int64_t>{0, 1LL << 40})),
                    mentions("\"b\": 1099511627776 is not"));
}

TEST_CASE("check_gradients accepts right rules, and names what a wrong one spoils", "[own]") {
  data::Loader loader(tiny_data(4), data::Sampler(4, {.batch_size = 4}), {});
  const data::Batch& batch = *loader.next();
  CHECK_NOTHROW(check_gradients(tiny_model(), batch));
  CHECK_NOTHROW(check_gradients(picking(pick()), batch));
  CHECK_THROWS_WITH(check_gradients(picking(pick(1.05F)), batch),
                    mentions("the gradient of gain is wrong"));
  CpuFunction lazy = pick();
  lazy.backward = [](const CpuFunction::Backward&) {};
  CHECK_THROWS_WITH(check_gradients(picking(lazy), batch), mentions("is wrong: it is 0 for"));
  lazy.backward = nullptr;
  CHECK_THROWS_WITH(check_gradients(picking(lazy), batch), mentions("pick, which has no backward"));
  lazy = pick();
  lazy.forward = [](const CpuFunction::Forward& pass) { pass.input(0); };
  CHECK_THROWS_WITH(check_gradients(picking(lazy), batch), mentions("0 as f32, and it is i32"));
  lazy.shape = nullptr;
  CHECK_THROWS_WITH(check_gradients(picking(lazy), batch), mentions("give it a shape rule"));
}

TEST_CASE("a CpuFunction trains alike on any ranks, and is refused on a GPU", "[own]") {
  const auto after = [](int ranks, std::int64_t steps) {
    TensorMap variables;
    on_ranks(ranks, [&](Strategy& strategy) {
      Trainer trainer(strategy, picking(pick()), optim::Sgd{.lr = 0.05},
                      {.micro_batch = ranks - 1});
      train_steps(trainer, tiny_data(8), 7, steps);
      if (strategy.rank() == 0) variables = trainer.variables();
    });
    return variables;
  };
  CHECK(distance(after(3, 4), after(1, 4)) < 1e-4 * distance(after(1, 4), after(1, 0)));

  const auto on_gpu = [](Communicator& communicator) {
    Strategy strategy = strategy_on(communicator, make_delayed_device({.kind = DeviceKind::cuda}));
    Trainer(strategy, picking(pick()), optim::Sgd{}).plan(4);
  };
  CHECK_THROWS_WITH(run_on_threads(1, on_gpu),
                    mentions("\"exp\" has no kernel for") && mentions("Run on CPUs"));
}

TEST_CASE("a parameter that is named before its layer starts as that layer's") {
  const auto model_with = [](bool names_it_first) {
    return Model([=](Graph& graph) {
      if (names_it_first) graph.parameter("fc.weight", {2, 3});
      graph.minimize(nn::tally(nn::linear("fc", graph.input("x", {3}), 2)));
    });
  };
  on_ranks(1, [&](Strategy& strategy) {
    CHECK((Trainer(strategy, model_with(true), optim::Sgd{}).variables() ==
           Trainer(strategy, model_with(false), optim::Sgd{}).variables()));
  });
}

}  // namespace lockstep::test
