#include "optim/muon.hpp"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include <lockstep/nn/ops.hpp>

#include "graph/builtin.hpp"

namespace lockstep::optim {
namespace {

/// Five steps of the Newton-Schulz iteration, with PyTorch's coefficients.
Value orthogonalize(Value x) {
  // The Gram matrix of the shorter side is the smaller one.
  if (x.shape()[0] > x.shape()[1])
    return nn::transpose(orthogonalize(nn::transpose(x, 0, 1)), 0, 1);
  x /= nn::maximum(nn::sqrt(nn::sum(nn::square(x))), 1e-7);
  for (int iteration = 0; iteration < 5; ++iteration) {
    const Value gram = nn::einsum("ik,jk->ji", x, x);
    x = 3.4445 * x + nn::matmul(-4.7750 * gram + 2.0315 * nn::matmul(gram, gram), x);
  }
  return x;
}

bool is_matrix(const Shape& shape) {
  return shape.rank() >= 2 && shape[0] > 1 && shape.elements() > shape[0];
}

/// Whether the operation uses a parameter of this shape as one linear map. An embedding's table and
/// a stack of matrices are none.
bool multiplies_by(const Operation& operation, const Shape& shape) {
  if (shape.rank() == 2 &&
      (spec_of<kernels::Linear>(operation) || spec_of<kernels::MatMul>(operation))) {
    return true;
  }
  return spec_of<kernels::Conv>(operation) || spec_of<kernels::ConvBackwardData>(operation);
}

/// What a value of the forward pass depends on, and what depends on it. A layer is an operation in
/// which the examples meet a matrix.
struct Lineage {
  bool from_examples = false;
  /// The matrices from which it is computed, as long as it has not met the examples.
  std::set<const Variable*> matrices;
  bool follows_a_layer = false;
  bool precedes_a_layer = false;
};

/// The node's inputs, without a bias or a residual that has been fused into it.
std::span<const ValueId> own_inputs(const Node& node) {
  const std::span inputs(node.inputs);
  return spec_of<kernels::Linear>(*node.operation) ? inputs.first(2) : inputs;
}

Lineage lineage_of(std::span<const ValueId> inputs, const std::vector<Lineage>& values) {
  Lineage all;
  for (const ValueId input : inputs) {
    all.from_examples |= values[input].from_examples;
    all.follows_a_layer |= values[input].follows_a_layer;
    all.matrices.insert(values[input].matrices.begin(), values[input].matrices.end());
  }
  return all;
}

bool is_layer(const Lineage& inputs) {
  return inputs.from_examples && !inputs.matrices.empty();
}

}  // namespace

Custom muon_rule(const Muon& muon) {
  return {
      "muon", muon.lr, muon.weight_decay, [beta = muon.momentum](Parameter& p) {
        Value& momentum = p.state("momentum");
        momentum = beta * momentum + (1 - beta) * p.gradient;
        const Shape shape = p.weight.shape();
        const Value ahead = nn::reshape(beta * momentum + (1 - beta) * p.gradient, {shape[0], -1});
        // This gives a step the size that AdamW's usually have, so that one rate serves both.
        const double size = 0.2 * std::sqrt(std::max(ahead.shape()[0], ahead.shape()[1]));
        const Value direction = nn::reshape(orthogonalize(ahead), shape);
        p.weight -= p.lr * (p.weight_decay * p.weight + size * direction);
      }};
}

std::set<std::string> hidden_matrices(const Program& training) {
  std::vector<Lineage> values(training.types.size());
  for (const Input& input : training.inputs) values[input.value].from_examples = true;
  for (const Variable& variable : training.variables) {
    if (variable.kind != Variable::Kind::parameter) continue;
    if (is_matrix(training.types[variable.value].shape))
      values[variable.value].matrices = {&variable};
  }
  const auto forward = std::span(training.nodes).first(training.forward_nodes);
  for (const Node& node : forward) {
    Lineage result = lineage_of(node.inputs, values);
    if (is_layer(result)) result = {.from_examples = true, .follows_a_layer = true};
    for (const ValueId output : node.outputs) values[output] = result;
  }

  // Tied weights have several uses, and each must suit.
  std::set<std::string> suited;
  std::set<std::string> unsuited;
  for (auto node = forward.rbegin(); node != forward.rend(); ++node) {
    const Lineage inputs = lineage_of(own_inputs(*node), values);
    const bool precedes_a_layer = std::ranges::any_of(
        node->outputs, [&](ValueId output) { return values[output].precedes_a_layer; });
    for (const ValueId input : node->inputs) values[input].precedes_a_layer |= precedes_a_layer;
    if (!is_layer(inputs)) continue;
    for (const ValueId input : own_inputs(*node)) values[input].precedes_a_layer = true;
    for (const Variable* matrix : inputs.matrices) {
      const bool suits = inputs.follows_a_layer && precedes_a_layer &&
                         !matrix->options.class_axis &&
                         multiplies_by(*node->operation, training.types[matrix->value].shape);
      (suits ? suited : unsuited).insert(matrix->name);
    }
  }
  std::erase_if(suited, [&](const std::string& name) { return unsuited.contains(name); });
  return suited;
}

}  // namespace lockstep::optim
