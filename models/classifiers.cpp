// The two small classifiers: a multilayer perceptron and a convolutional network.
#include <string>

#include <lockstep/models/models.hpp>
#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/ops.hpp>

namespace lockstep::models {

Model mlp(const MlpSize& size, const ClassifierOptions& options) {
  return Model([options, size](Graph& graph) {
    int layers = 0;
    const auto next_name = [&] { return "fc" + std::to_string(++layers); };
    Value x = nn::flatten(graph.input("input", options.input));
    for (const std::int64_t units : size.hidden) x = nn::relu(nn::linear(next_name(), x, units));
    x = nn::dropout("drop", x, options.dropout);
    add_objective(nn::linear(next_name(), x, options.classes, {.head = true}), options.objective);
  });
}

Model mlp(const ClassifierOptions& options) {
  return mlp(MlpSize{}, options);
}

Model cnn(const CnnSize& size, const ClassifierOptions& options) {
  return Model([options, size](Graph& graph) {
    Value x = graph.input("input", options.input);
    int layers = 0;
    for (const std::int64_t channels : size.channels) {
      x = nn::conv2d("conv" + std::to_string(++layers), x,
                     {.channels = channels, .kernel = 5, .padding = 2});
      x = nn::max_pool(nn::relu(x), 2);
    }
    x = nn::relu(nn::linear("fc1", nn::flatten(x), size.units));
    x = nn::dropout("drop", x, options.dropout);
    add_objective(nn::linear("fc2", x, options.classes, {.head = true}), options.objective);
  });
}

Model cnn(const ClassifierOptions& options) {
  return cnn(CnnSize{}, options);
}

}  // namespace lockstep::models
