// Distillation: trains a teacher, freezes it, and trains a small student on its soft predictions.
// The teacher's weights go to the file that the first argument names.
#include <cmath>
#include <filesystem>

#include <lockstep/lockstep.hpp>

using namespace lockstep;
constexpr int classes = 4;

Value teacher(Value x) {
  x = nn::gelu(nn::linear("teacher.fc1", x, 64));
  x = nn::gelu(nn::linear("teacher.fc2", x, 64));
  return nn::linear("teacher.head", x, classes);
}

void teaching(Graph& g) {
  const Value logits = teacher(g.input("point", {2}));
  g.minimize(nn::cross_entropy(logits, g.labels("arm")));
}

void distilling(Graph& g) {
  const Value x = g.input("point", {2});
  const Value labels = g.labels("arm");
  const Value logits =
      nn::linear("student.head", nn::tanh(nn::linear("student.fc", x, 16)), classes);
  const double temperature = 2;
  const Value soft_targets = nn::softmax(teacher(x) / temperature);
  g.minimize("soft", nn::kl_div(nn::log_softmax(logits / temperature), soft_targets),
             temperature * temperature);
  g.minimize("hard", nn::cross_entropy(logits, labels), 0.5);
  g.metric("accuracy", nn::accuracy(logits, labels));
}

/// A point on one of the arms of a spiral.
void make_point(const data::ExampleKey& key, data::Example example) {
  const int arm = example.field<int>(1)[0] = static_cast<int>(key.id % classes);
  const float radius = 1 + Random(0, Purpose::named("radius"), 0, key.id).uniform(0);
  const float angle = 1.57F * static_cast<float>(arm) + 3 * radius;
  example.field<float>(0)[0] = radius * std::cos(angle);
  example.field<float>(0)[1] = radius * std::sin(angle);
}

const optim::AdamW optimizer{.lr = 0.02};

int main(int argc, char** argv) {
  const std::filesystem::path weights = argc > 1 ? argv[1] : "teacher.safetensors";
  return run(argc, argv, [&](Strategy& strategy) {
    const data::Split points =
        data::hold_out(data::from_function(
                           4000, {{"point", DType::f32, {2}}, {"arm", DType::i32, {}}}, make_point),
                       0.1);
    Trainer first(strategy, Model(teaching), optimizer);
    first.fit(points.train, {.steps = 200, .batch_size = 64});
    first.save(weights);

    Trainer second(strategy, Model(distilling), optimizer,
                   {.init = weights, .init_anew = {"student"}, .train_only = {"student"}});
    second.fit(points.train, {.epochs = 8, .batch_size = 64, .validation = points.validation});
  });
}
