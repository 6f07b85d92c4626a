// A user's program, which learns on which side of a line a point lies.
#include <cstdio>

#include <lockstep/lockstep.hpp>

using namespace lockstep;

int main(int argc, char** argv) {
  return run(argc, argv, [](Strategy& strategy) {
    const data::Dataset points =
        data::from_function(1024, {{"point", DType::f32, {2}}, {"side", DType::i32, {}, 2}},
                            [](const data::ExampleKey& key, data::Example example) {
                              const Random random(0, Purpose::named("point"), 0, key.id);
                              const std::span point = example.field<float>(0);
                              point[0] = random.normal(0);
                              point[1] = random.normal(1);
                              example.field<std::int32_t>(1)[0] = point[0] > point[1] ? 1 : 0;
                            });
    const Model model([](Graph& g) {
      const Value hidden = nn::relu(nn::linear("fc1", g.input("point", {2}), 16));
      g.minimize(nn::cross_entropy(nn::linear("fc2", hidden, 2), g.labels("side")));
    });

    Trainer trainer(strategy, model, optim::AdamW{.lr = 0.02});
    const FitResult result = trainer.fit(points, {.epochs = 5, .batch_size = 64});
    if (strategy.rank() == 0) {
      std::printf("%d ranks reached a loss of %.3f\n", strategy.ranks(), result.train_loss);
    }
  });
}
