#include <string>
#include <vector>

#include <lockstep/graph/graph.hpp>
#include <lockstep/models/objective.hpp>
#include <lockstep/nn/losses.hpp>
#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"

namespace lockstep::models {
namespace {

void add_cross_entropy(Graph& graph, Value logits, float smoothing) {
  const Shape shape = logits.shape();
  const Value labels = graph.labels("label", shape.slice(0, shape.rank() - 1));
  const Value loss = nn::cross_entropy(logits, labels, smoothing);
  graph.minimize(loss);
  graph.metric("accuracy", nn::accuracy(logits, labels));
  if (shape[-1] > 5) graph.metric("top5", nn::accuracy(logits, labels, 5));
  if (shape.rank() > 1) {
    graph.metric("perplexity", smoothing == 0 ? loss : nn::cross_entropy(logits, labels),
                 Report::exp_of_mean);
  }
}

/// Multiplies each element by its label's scale. The labels' offsets would cancel in the error.
Value in_label_units(Value values, const std::vector<float>& scales) {
  if (scales.empty()) return values;
  if (values.shape().elements() != std::ssize(scales)) {
    reject("the model's output is {}, and there are {} labels", to_string(values.shape()),
           scales.size());
  }
  const Value row = nn::flatten(values);
  std::vector<Value> columns;
  for (std::int64_t column = 0; column < std::ssize(scales); ++column) {
    columns.push_back(nn::scale(nn::slice(row, 0, {column, column + 1}), scales[column]));
  }
  return nn::concatenate(columns, 0);
}

}  // namespace

void add_objective(Value output, const Objective& objective) {
  Graph& graph = output.graph();
  graph.output("logits", output);
  if (objective.loss == Loss::cross_entropy) {
    return add_cross_entropy(graph, output, objective.label_smoothing);
  }
  const Value targets = graph.input("label", output.shape());
  if (objective.loss == Loss::mse) {
    graph.minimize(nn::mse(output, targets));
    const Value predicted = in_label_units(output, objective.label_scales);
    graph.metric("mae", nn::mae(predicted, in_label_units(targets, objective.label_scales)));
  } else {
    graph.minimize(nn::bce(output, targets));
    graph.metric("accuracy", nn::binary_accuracy(output, targets));
  }
}

}  // namespace lockstep::models
