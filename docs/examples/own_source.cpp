// A custom data set returns examples by index. Lockstep shuffles, shards and resumes it.
#include <cmath>

#include <lockstep/lockstep.hpp>

using namespace lockstep;

// Points on the three arms of a spiral. A real source would read record `key.id` of its files.
class Spiral : public data::Source {
 public:
  std::string name() const override { return "the spiral"; }
  std::int64_t size() const override { return 3000; }
  const std::vector<data::Field>& fields() const override { return fields_; }

  // Any rank and thread may ask for any example, so the result depends only on the key.
  void read(const data::ExampleKey& key, std::span<void* const> to) const override {
    const auto arm = static_cast<std::int32_t>(key.id % 3);
    const float radius = 1 + Random(0, Purpose::named("radius"), 0, key.id).uniform(0);
    const float angle = 2.1F * static_cast<float>(arm) + 3 * radius;
    const data::Example example(fields_, to);
    example.field<float>(0)[0] = radius * std::cos(angle);
    example.field<float>(0)[1] = radius * std::sin(angle);
    example.field<std::int32_t>(1)[0] = arm;
  }

 private:
  std::vector<data::Field> fields_{{"point", DType::f32, {2}}, {"arm", DType::i32, {}, 3}};
};

// Adds noise that differs in each epoch, and is the same on any number of ranks.
void jitter(const data::ExampleKey& key, data::Example example) {
  const Random noise(key.seed, Purpose::named("jitter"), key.epoch, key.id);
  for (const int axis : {0, 1}) example.field<float>(0)[axis] += 0.02F * noise.normal(axis);
}

int main(int argc, char** argv) {
  return run(argc, argv, [](Strategy& strategy) {
    strategy.print(strategy.description());
    const data::Split points = data::hold_out(std::make_shared<Spiral>(), 0.1);
    const Model model = models::mlp({.hidden = {64, 64}}, {.input = {2}, .classes = 3});
    Trainer trainer(strategy, model, optim::AdamW{.lr = 0.01});
    trainer.fit(data::map(points.train, jitter),
                {.epochs = 5, .batch_size = 64, .validation = points.validation});
  });
}
