#include "train/fixture.hpp"

#include <cmath>

#include "runtime/context.hpp"

namespace lockstep::test {

void on_ranks(int ranks, const std::function<void(Strategy&)>& body) {
  run_on_threads(ranks, [&](Communicator& communicator) {
    Strategy strategy(communicator, {.device = DeviceKind::cpu, .threads = 1});
    body(strategy);
  });
}

Strategy strategy_on(Communicator& communicator, std::unique_ptr<Device> device) {
  return Strategy(std::make_unique<Context>(communicator, gather_placements(communicator),
                                            std::move(device), 1, stdout));
}

Model tiny_model(float dropout) {
  return Model([dropout](Graph& graph) {
    Value x = nn::conv2d("conv", graph.input("image", {2, 6, 6}), {.channels = 5, .padding = 1});
    x = nn::relu(nn::linear("hidden", nn::flatten(nn::max_pool(nn::relu(x), 2)), 12));
    const Value logits = nn::linear("head", nn::dropout("drop", x, dropout), 4);
    const Value labels = graph.labels("label");
    graph.output("logits", logits);
    graph.minimize(nn::cross_entropy(logits, labels));
    graph.metric("accuracy", nn::accuracy(logits, labels));
  });
}

data::Dataset tiny_data(std::int64_t examples) {
  const Random random(0, Purpose::named("tiny data"));
  Tensor images(DType::f32, {examples, 2, 6, 6});
  for (std::int64_t i = 0; float& pixel : images.values<float>()) pixel = random.normal(i++);
  std::vector<std::int64_t> labels(examples);
  for (std::int64_t id = 0; id < examples; ++id) labels[id] = random.below(4, id);
  return data::from_tensors(images, Tensor({examples}, labels), 4);
}

StepResult train_steps(Trainer& trainer, const data::Dataset& dataset, std::int64_t batch_size,
                       std::int64_t steps) {
  const Strategy& strategy = trainer.strategy();
  data::Loader loader(
      dataset, data::Sampler(*dataset, {.batch_size = batch_size, .ranks = strategy.ranks()}),
      {.rank = strategy.rank(), .steps = steps});
  StepResult last;
  while (const data::Batch* batch = loader.next()) last = trainer.step(*batch);
  return last;
}

std::string refusal_of(const std::function<void(Graph&)>& forward,
                       const std::function<void(Trainer&)>& body, const TrainerOptions& options) {
  try {
    on_ranks(1, [&](Strategy& strategy) {
      Trainer trainer(strategy, Model(forward), optim::Sgd{}, options);
      if (body) body(trainer);
    });
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

double distance(const TensorMap& a, const TensorMap& b) {
  double sum = 0;
  for (const auto& [name, tensor] : a) {
    const Tensor first = tensor.to(DType::f64);
    const Tensor second = b.at(name).to(DType::f64);
    for (std::int64_t i = 0; i < tensor.shape().elements(); ++i) {
      sum += std::pow(first.values<double>()[i] - second.values<double>()[i], 2);
    }
  }
  return std::sqrt(sum);
}

}  // namespace lockstep::test
