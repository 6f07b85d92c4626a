// Two callbacks for `fit`: one logs the loss, and the other stops early.
#include <string>

#include <lockstep/lockstep.hpp>

using namespace lockstep;

int main(int argc, char** argv) {
  return run(argc, argv, [](Strategy& strategy) {
    // The task is to tell whether a point of the unit square lies above its diagonal.
    const data::Dataset points =
        data::from_function(4096, {{"point", DType::f32, {2}}, {"side", DType::i32, {}, 2}},
                            [](const data::ExampleKey& key, data::Example example) {
                              const Random random(0, Purpose::named("point"), 0, key.id);
                              const auto point = example.field<float>(0);
                              point[0] = random.uniform(0);
                              point[1] = random.uniform(1);
                              example.field<std::int32_t>(1)[0] = point[1] > point[0] ? 1 : 0;
                            });
    const data::Split split = data::hold_out(points, 0.25);
    Trainer trainer(strategy, models::mlp({{16}}, {.input = {2}, .classes = 2}),
                    optim::AdamW{.lr = 0.01});

    const Callback report{.every = 20, .call = [&](const StepEvent& event) {
                            strategy.print("step " + std::to_string(event.step) + " had the loss " +
                                           std::to_string(event.result.loss));
                          }};
    const Callback good_enough{.after = After::evaluation, .finish_if = [](const StepEvent& event) {
                                 return event.validation->metrics.at("accuracy") >= 0.98;
                               }};
    const FitResult result = trainer.fit(
        split.train,
        {.epochs = 100, .validation = split.validation, .callbacks = {report, good_enough}});
    if (result.ending == Ending::callback) {
      strategy.print("good enough after " + std::to_string(result.steps) + " steps");
    }
  });
}
