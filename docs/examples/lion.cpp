// An optimizer of your own: Lion (Chen et al., "Symbolic discovery of optimization algorithms").
// Its state is sharded, saved and resumed like that of a built-in optimizer.
#include <cmath>

#include <lockstep/lockstep.hpp>

using namespace lockstep;

void lion_rule(optim::Parameter& p) {
  Value& momentum = p.state("momentum");
  const Value direction = nn::sign(0.9 * momentum + 0.1 * p.gradient);
  p.weight -= p.lr * (direction + p.weight_decay * p.weight);
  momentum = 0.99 * momentum + 0.01 * p.gradient;
}

const optim::Custom lion{
    .name = "lion 0.9 0.99", .lr = 3e-3, .weight_decay = 0.1, .rule = lion_rule};

const TrainerOptions options{.clip_norm = 1};

void network(Graph& g) {
  const Value hidden = nn::gelu(nn::linear("hidden", g.input("point", {2}), 64));
  g.minimize(nn::huber(nn::linear("out", hidden, 1), g.input("distance", {1})));
}

void make_point(const data::ExampleKey& key, data::Example example) {
  const auto point = example.field<float>(0);
  nn::init::uniform(2)(point, Random(0, Purpose::named("point"), 0, key.id));
  example.field<float>(1)[0] = std::hypot(point[0], point[1]);
}

int main(int argc, char** argv) {
  return run(argc, argv, [](Strategy& strategy) {
    const data::Dataset points = data::from_function(
        4096, {{"point", DType::f32, {2}}, {"distance", DType::f32, {1}}}, make_point);
    Trainer trainer(strategy, Model(network), lion, options);
    trainer.fit(points, {.steps = 400, .batch_size = 128});
  });
}
