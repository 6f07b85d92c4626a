#include "models/file/network.hpp"

#include <algorithm>
#include <span>

#include <fmt/core.h>

#include <lockstep/core/error.hpp>

#include "core/fail.hpp"

namespace lockstep::models {
namespace {

/// The limit on one layer's output for one example.
constexpr std::int64_t most_elements = std::int64_t{1} << 31;

Value apply(const Layer& layer, const LayerCall& call) {
  const Value y = layer.record(call);
  if (y.shape().elements() > most_elements) {
    reject("the output is {}, and the limit is {} values an example", to_string(y.shape()),
           most_elements);
  }
  return layer.activate ? layer.activate({call.name, {y}, call.task}) : y;
}

Value record(const Layer& layer, const Network& network, const std::vector<Value>& values,
             const Task& task) {
  LayerCall call{layer.parameters, {}, task};
  for (const std::size_t input : layer.inputs) call.inputs.push_back(values[input]);
  for (const std::size_t link : layer.links) call.links.push_back(values[link]);
  try {
    return apply(layer, call);
  } catch (const InputError& error) {
    std::vector<std::size_t> sources = layer.inputs;
    sources.insert(sources.end(), layer.links.begin(), layer.links.end());
    std::string given;
    for (const std::size_t input : sources) {
      given += fmt::format("{}{} from \"{}\"", given.empty() ? "" : " and ",
                           to_string(values[input].shape()), network.layers[input].name);
    }
    layer.location.refuse("{}\nThe {} layer \"{}\" is given {}.", error.what(), layer.type,
                          layer.name, given);
  }
}

void check_output(const Network& network, const Shape& found, const Shape& input,
                  const Task& task) {
  const Layer& last = network.layers.back();
  const std::int64_t classes = task.classes.value_or(found.elements());
  const Shape expected = network.context ? input.append(classes) : Shape{classes};
  // Only cross-entropy gives the last axis a meaning.
  const bool fits =
      task.objective.loss == Loss::cross_entropy ? found == expected : found.elements() == classes;
  if (!fits) {
    const bool flat = found.rank() == expected.rank();
    last.location.refuse(
        "the last layer gives {}, and the loss needs {}.\nEnd with {}a linear layer with units = "
        "\"classes\".",
        to_string(found), to_string(expected),
        flat || network.context ? "" : "flatten or a pool, and then ");
  }
}

void check_task(const Network& network, const Task& task) {
  const Layer& last = network.layers.back();
  const Loss loss = task.objective.loss;
  const bool takes_logits = loss == Loss::cross_entropy || loss == Loss::bce;
  const std::string_view ending = last.activate ? last.activation : last.type;
  if (takes_logits && (ending == "sigmoid" || ending == "softmax")) {
    last.location.refuse("the loss takes logits, not probabilities.\nLeave the last {} out.",
                         ending);
  }
  if (task.dropout.value_or(0) > 0 && std::ranges::none_of(network.layers, &Layer::drops)) {
    reject("a dropout probability was given, and {} has no dropout layer.\nAdd one to the file.",
           last.location.file);
  }
}

/// The objective checks the output against labels that are a field.
void end_model(const Network& network, Value output, const Shape& input, const Task& task) {
  Objective objective = task.objective;
  const Shape shape = output.shape();
  if (task.labels_unknown && !network.context && shape.rank() > 1) {
    objective.label_shape =
        shape.slice(objective.loss == Loss::cross_entropy ? 1 : 0, shape.rank());
  }
  if (!objective.label_shape) check_output(network, shape, input, task);
  if (objective.label_shape && objective.loss == Loss::cross_entropy && shape.rank() > 1 &&
      network.layers.back().type == "linear" && shape[0] == shape[-1] &&
      squeezed(shape.slice(1, shape.rank())) == squeezed(*objective.label_shape)) {
    network.layers.back().location.refuse(
        "the output is {}, and the labels fit with the classes at either end.\nEnd the model with "
        "a permute layer that puts the classes first.",
        to_string(shape));
  }
  try {
    add_objective(output, objective);
  } catch (const InputError& error) {
    network.layers.back().location.refuse("{}", error.what());
  }
}

}  // namespace

Model make_model(const Network& network, const Task& task) {
  const std::vector<Feed> feeds = match_inputs(network.inputs, task);
  check_task(network, task);
  return Model([network, task, feeds](Graph& graph) {
    std::vector<Value> values = declare_inputs(graph, network.inputs, feeds);
    for (const Layer& layer : std::span(network.layers).subspan(values.size())) {
      values.push_back(record(layer, network, values, task));
    }
    end_model(network, values.back(), values.front().shape(), task);
  });
}

}  // namespace lockstep::models
