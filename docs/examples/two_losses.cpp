// A custom training loop, for a model with two inputs and two losses. Given two points, the model
// learns which is higher and how far apart they are. A second launch resumes from the checkpoint.
#include <cmath>

#include <lockstep/lockstep.hpp>

using namespace lockstep;

data::Dataset pairs(std::int64_t count, std::uint64_t seed) {
  std::vector<float> from, to, distance;
  std::vector<int> higher;
  for (std::int64_t id = 0; id < count; ++id) {
    const Random random(seed, Purpose::named("points"), 0, id);
    const float x = random.normal(0), y = random.normal(1);
    const float dx = random.normal(2), dy = random.normal(3);
    from.insert(from.end(), {x, y});
    to.insert(to.end(), {x + dx, y + dy});
    higher.push_back(id % 4 == 0 ? -1 : dy > 0);  // A quarter has no label.
    distance.push_back(std::hypot(dx, dy));
  }
  return data::from_fields({{"from", Tensor({count, 2}, from)},
                            {"to", Tensor({count, 2}, to)},
                            {"higher", Tensor({count}, higher)},
                            {"distance", Tensor({count}, distance)}});
}

void forward(Graph& g) {
  const Value from = g.input("from", {2});
  const Value to = g.input("to", {2});
  const Value higher = g.labels("higher");
  const Value distance = g.input("distance", {1});
  const Value hidden = nn::relu(nn::linear("hidden", nn::concatenate({from, to}, 0), 64));
  const Value logits = nn::linear("side", hidden, 2);
  g.minimize("side", nn::cross_entropy(logits, higher));
  g.minimize("length", nn::mse(nn::linear("length", hidden, 1), distance), 0.5);
  g.metric("accuracy", nn::accuracy(logits, higher));
}

int main(int argc, char** argv) {
  return run(argc, argv, [&](Strategy& strategy) {
    Trainer trainer(strategy, Model(forward), optim::AdamW{.lr = 0.01});
    Checkpoints checkpoints(trainer, argc > 1 ? argv[1] : "runs/two_losses");
    std::int64_t step = checkpoints.resumed().step;
    data::Loader loader =
        trainer.loader(pairs(4096, 1), {.steps = 300, .batch_size = 64, .steps_taken = step});
    while (const data::Batch* batch = loader.next()) {
      const StepResult result = trainer.step(*batch);
      if (++step % 100 != 0) continue;
      strategy.print("step " + std::to_string(step) + ": side " +
                     std::to_string(result.losses.at("side")) + ", length " +
                     std::to_string(result.losses.at("length")));
      checkpoints.save({step});
    }
    checkpoints.wait();
    const Evaluation validation = trainer.evaluate(pairs(1000, 2), 250);
    for (const auto& [name, mean] : validation.metrics) {
      strategy.print("validation " + name + " " + std::to_string(mean));
    }
  });
}
