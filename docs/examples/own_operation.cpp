// A custom operation: the activation x + sin²(a x), with a learned frequency a for each unit.
#include <cmath>

#include <lockstep/lockstep.hpp>

using namespace lockstep;

Shape snake_shape(std::span<const Shape> inputs) {
  if (inputs[0] != inputs[1]) throw InputError("snake needs a frequency for each unit");
  return inputs[0];
}

void snake_forward(const CpuFunction::Forward& pass) {
  const auto x = pass.input(0), a = pass.input(1);
  for (std::size_t i = 0; i < x.size(); ++i) {
    const float sine = std::sin(a[i] * x[i]);
    pass.output[i] = x[i] + sine * sine;
  }
}

void snake_backward(const CpuFunction::Backward& pass) {
  const auto x = pass.input(0), a = pass.input(1), dy = pass.output_gradient;
  for (std::size_t i = 0; i < x.size(); ++i) {
    const float slope = std::sin(2 * a[i] * x[i]);
    pass.input_gradients[0][i] += dy[i] * (1 + a[i] * slope);
    pass.input_gradients[1][i] += dy[i] * x[i] * slope;
  }
}

const CpuFunction snake{"snake", snake_shape, snake_forward, snake_backward};

void network(Graph& g) {
  const Value hidden = nn::linear("hidden", g.input("x", {1}), 32);
  const Value frequency = g.parameter("frequency", {32}, {.init = nn::init::constant(2)});
  const Value y = nn::linear("out", snake({hidden, frequency}), 1);
  g.minimize(nn::mse(y, g.input("y", {1})));
}

int main(int argc, char** argv) {
  return run(argc, argv, [](Communicator& world) {
    Tensor x(DType::f32, {512}), y(DType::f32, {512});
    nn::init::uniform(3)(x.values<float>(), Random(0, Purpose::named("x")));
    for (int i = 0; i < 512; ++i) y.values<float>()[i] = std::sin(3 * x.values<float>()[i]);

    const Model model(network);
    check_gradients(model, {{x.view(), y.view()}});

    Strategy strategy(world, {.device = DeviceKind::cpu});
    Trainer trainer(strategy, model, optim::AdamW{.lr = 0.01});
    trainer.fit(data::from_fields({{"x", x}, {"y", y}}), {.steps = 400, .batch_size = 128});
  });
}
