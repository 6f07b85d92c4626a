// A 3-D U-Net as the surrogate of a simulation. Given a dye's concentration in a periodic box, it
// predicts the concentration eight time steps later.
#include <algorithm>
#include <string>
#include <vector>

#include <lockstep/lockstep.hpp>

using namespace lockstep;
constexpr int side = 8;
const Shape field{1, side, side, side};

Value stage(const std::string& name, Value x, std::int64_t channels) {
  x = nn::conv3d(name + ".conv", x,
                 {.channels = channels, .padding = 1, .padding_mode = nn::PadMode::circular});
  return nn::silu(nn::group_norm(name + ".norm", x, 2));
}

void unet(Graph& g) {
  const Value before = g.input("before", field);
  const Value fine = stage("down", before, 8);
  const Value coarse = stage("middle", nn::max_pool(fine, 2), 16);
  const Value widened =
      nn::conv_transpose3d("widen", coarse, {.channels = 8, .kernel = 2, .stride = 2});
  const Value joined = stage("up", nn::concatenate({fine, widened}, 0), 8);
  const Value after = nn::conv3d("head", joined, {.channels = 1, .kernel = 1});
  g.output("after", after);
  g.minimize(nn::mse(after, g.input("truth", field)));
}

/// One explicit time step of diffusion, in a flow along the last axis.
std::vector<float> advance(const std::vector<float>& u) {
  std::vector<float> next = u;
  for (int cell = 0; cell < side * side * side; ++cell) {
    for (const int stride : {1, side, side * side}) {
      const int index = cell / stride % side;
      const float behind = u[cell + ((index + side - 1) % side - index) * stride] - u[cell];
      const float ahead = u[cell + ((index + 1) % side - index) * stride] - u[cell];
      next[cell] += 0.02F * (behind + ahead) + (stride == 1 ? 0.1F * behind : 0);
    }
  }
  return next;
}

void simulate(const data::ExampleKey& key, data::Example example) {
  std::vector<float> u(field.elements());
  nn::init::normal(3)(u, Random(0, Purpose::named("dye"), 0, key.id));
  std::ranges::copy(u, example.field<float>(0).begin());
  for (int time = 0; time < 8; ++time) u = advance(u);
  std::ranges::copy(u, example.field<float>(1).begin());
}

const optim::AdamW optimizer{.lr = 0.01};

int main(int argc, char** argv) {
  return run(argc, argv, [](Strategy& strategy) {
    const data::Dataset runs = data::from_function(
        2000, {{"before", DType::f32, field}, {"truth", DType::f32, field}}, simulate);
    Trainer trainer(strategy, Model(unet), optimizer);
    const data::Split split = data::hold_out(runs, 0.02);
    trainer.fit(split.train, {.steps = 150, .batch_size = 8, .validation = split.validation});
  });
}
