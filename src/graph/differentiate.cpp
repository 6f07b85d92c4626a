// Reverse-mode automatic differentiation, which appends the backward pass to a program.
#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "graph/map.hpp"
#include "graph/rearrange.hpp"

namespace lockstep {
namespace {

/// Walks the forward pass from the losses back to the parameters, and records each backward rule.
class Differentiator {
 public:
  explicit Differentiator(Program& program)
      : program_(program),
        graph_(GraphInternals::into(program)),
        forward_(program.nodes),
        varies_(program.types.size()),
        gradients_(program.types.size()) {}

  void run() {
    std::vector<std::vector<const Variable*>> first_read_by = mark_what_varies();
    bool any_varies = false;
    for (std::size_t index = 0; index < program_.losses.size(); ++index) {
      const ValueId loss = program_.tallies[index].value;
      if (!varies_[loss]) continue;
      gradients_[loss] = GraphInternals::value(graph_, program_.losses[index].seed);
      any_varies = true;
    }
    if (!any_varies) {
      reject(
          "the loss depends on no variable that training may change.\nFreeze fewer variables, or "
          "give the model one.");
    }

    for (auto index = std::ssize(forward_) - 1; index >= 0; --index) {
      apply_rule(forward_[index]);
      for (const Variable* variable : first_read_by[index]) finish(*variable);
    }
  }

 private:
  /// Returns, for each node, the parameters that it is the first to read. Their gradients are
  /// complete once the backward pass has reached that node.
  std::vector<std::vector<const Variable*>> mark_what_varies() {
    std::vector<const Variable*> unread(program_.types.size());
    for (const Variable& variable : program_.variables) {
      varies_[variable.value] = variable.kind == Variable::Kind::parameter && !variable.frozen;
      unread[variable.value] = &variable;
    }
    std::vector<std::vector<const Variable*>> first_read_by;
    for (const Node& node : forward_) {
      auto& variables = first_read_by.emplace_back();
      if (dynamic_cast<const Detach*>(node.operation.get()) != nullptr) continue;
      for (const ValueId input : node.inputs) {
        if (!varies_[input] || unread[input] == nullptr) continue;
        variables.push_back(std::exchange(unread[input], nullptr));
      }
      mark_outputs(node);
    }
    return first_read_by;
  }

  void mark_outputs(const Node& node) {
    std::vector<bool> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(varies_[input]);
    if (std::ranges::count(inputs, true) == 0) return;
    // A chain of maps may also give results that come from data alone.
    const auto* map = dynamic_cast<const MapOp*>(node.operation.get());
    for (std::size_t index = 0; index < node.outputs.size(); ++index) {
      const ValueId output = node.outputs[index];
      varies_[output] = is_floating(program_.types[output].dtype) &&
                        (map == nullptr || map->has_slope(index, inputs));
    }
  }

  void apply_rule(const Node& node) {
    Backward pass;
    for (const ValueId output : node.outputs) {
      pass.outputs.push_back(GraphInternals::value(graph_, output));
      pass.output_gradients.push_back(gradients_[output]);
    }
    if (std::ranges::none_of(pass.output_gradients, &Value::operator bool)) return;
    for (const ValueId input : node.inputs) {
      pass.inputs.push_back(GraphInternals::value(graph_, input));
      pass.wanted.push_back(varies_[input]);
    }
    pass.input_gradients.resize(node.inputs.size());

    node.operation->backward(pass);
    if (pass.input_gradients.size() != node.inputs.size()) {
      reject("the backward rule of {} gives {} gradients for {} inputs", node.operation->describe(),
             pass.input_gradients.size(), node.inputs.size());
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (pass.wanted[i] && pass.input_gradients[i]) {
        accumulate(pass.inputs[i], pass.input_gradients[i], *node.operation);
      }
    }
  }

  void accumulate(Value value, Value gradient, const Operation& from) {
    const ValueType type = value.type();
    if (gradient.shape() == type.shape) gradient = in_layout(gradient, type.layout);
    if (gradient.type() != type) {
      reject("the backward rule of {} gives a gradient of {} for an input of {}", from.describe(),
             to_string(gradient.type()), to_string(type));
    }
    Value& sum = gradients_[GraphInternals::id_of(graph_, value)];
    if (sum) {
      gradient = record_map(graph_, "add gradients", {sum, gradient}, type,
                            [](auto terms) { return terms[0] + terms[1]; });
    }
    sum = gradient;
  }

  void finish(const Variable& variable) {
    if (const Value gradient = gradients_[variable.value]) {
      const Value stored = store(gradient, program_.gradients.size() + 1);
      program_.gradients.push_back({variable.name, GraphInternals::id_of(graph_, stored)});
    }
  }

  Program& program_;
  Graph graph_;
  /// A copy, since the program's own list grows meanwhile.
  std::vector<Node> forward_;
  /// Whether each value depends on a trainable parameter.
  std::vector<bool> varies_;
  std::vector<Value> gradients_;
};

}  // namespace

void differentiate(Program& program) {
  program.forward_nodes = program.nodes.size();
  Differentiator(program).run();
}

}  // namespace lockstep
