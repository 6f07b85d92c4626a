#include <cstdint>
#include <iterator>
#include <vector>

#include <lockstep/graph/graph.hpp>
#include <lockstep/models/objective.hpp>
#include <lockstep/nn/losses.hpp>
#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"

namespace lockstep::models {
namespace {

/// Whether the logits of a field have their classes in the first axis, and not in the last.
bool has_classes_first(const Shape& logits, const Shape& field) {
  if (logits.rank() > 0) {
    if (squeezed(logits.slice(1, logits.rank())) == squeezed(field) && logits[0] > 1) return true;
    if (squeezed(logits.slice(0, logits.rank() - 1)) == squeezed(field)) return false;
  }
  reject("the model's output is {}, and labels of {} need that shape with the classes before it",
         to_string(logits), to_string(field));
}

void add_cross_entropy(Graph& graph, Value logits, const Objective& objective) {
  const Shape shape = logits.shape();
  const bool first = objective.label_shape && has_classes_first(shape, *objective.label_shape);
  const Shape rows = first ? shape.slice(1, shape.rank()) : shape.slice(0, shape.rank() - 1);
  const int axis = first ? 0 : -1;
  graph.output("logits", logits);
  const Value labels = graph.labels("label", rows);
  const Value loss =
      nn::cross_entropy(logits, labels, {axis, objective.label_smoothing, objective.class_weights});
  graph.minimize(loss);
  graph.metric("accuracy", nn::accuracy(logits, labels, 1, axis));
  if (objective.label_shape && rows.rank() > 0) return;
  if (shape[-1] > 5) graph.metric("top5", nn::accuracy(logits, labels, 5));
  if (rows.rank() > 0) {
    const bool is_plain = objective.label_smoothing == 0 && objective.class_weights.empty();
    graph.metric("perplexity", is_plain ? loss : nn::cross_entropy(logits, labels),
                 Report::exp_of_mean);
  }
}

/// Any other pair of shapes with as many elements would match the wrong ones with each other.
Value in_label_shape(Value output, const Shape& labels) {
  const Shape shape = output.shape();
  if (shape.elements() != labels.elements() ||
      (shape.rank() > 1 && squeezed(shape) != squeezed(labels))) {
    reject("the model's output is {}, and the labels are {}", to_string(shape), to_string(labels));
  }
  return nn::reshape(output, labels);
}

/// Multiplies each element by its label's scale. The labels' offsets would cancel in the error.
Value in_label_units(Value values, const Objective& objective) {
  const std::vector<float>& scales = objective.label_scales;
  if (scales.empty()) return values;
  Shape shape = values.shape();
  if (objective.label_shape && shape.elements() != std::ssize(scales)) {
    for (int axis = std::ssize(scales) == 1 ? 0 : 1; axis < shape.rank(); ++axis) {
      shape = shape.with(axis, 1);
    }
  }
  if (shape.elements() != std::ssize(scales)) {
    reject("the model's output is {}, and there are {} labels", to_string(values.shape()),
           scales.size());
  }
  return values * nn::constant(values.graph(), Tensor(shape, scales));
}

}  // namespace

void add_objective(Value output, const Objective& objective) {
  Graph& graph = output.graph();
  if (objective.loss == Loss::cross_entropy) return add_cross_entropy(graph, output, objective);
  if (!objective.class_weights.empty()) {
    reject("`Objective::class_weights` are only for cross-entropy");
  }
  if (objective.label_shape) output = in_label_shape(output, *objective.label_shape);
  graph.output("logits", output);
  const Value targets = graph.input("label", output.shape());
  const Value mask = objective.masked ? Value(~nn::isnan(targets)) : Value();
  if (objective.loss == Loss::bce) {
    graph.minimize(nn::bce(output, targets, {.weights = mask}));
    graph.metric("accuracy", nn::binary_accuracy(output, targets, mask));
    return;
  }
  graph.minimize(objective.loss == Loss::mse   ? nn::mse(output, targets, mask)
                 : objective.loss == Loss::mae ? nn::mae(output, targets, mask)
                                               : nn::huber(output, targets, 1, mask));
  const Value predicted = in_label_units(output, objective);
  graph.metric("mae", nn::mae(predicted, in_label_units(targets, objective), mask));
}

}  // namespace lockstep::models
