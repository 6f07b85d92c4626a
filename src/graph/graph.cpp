#include <algorithm>

#include <lockstep/graph/graph.hpp>

#include "core/fail.hpp"
#include "graph/builtin.hpp"
#include "graph/program.hpp"

namespace lockstep {
namespace {

class Relayout final : public Builtin<kernels::Relayout> {
 public:
  Relayout() : Builtin({}) {}
  std::string describe() const override { return "relayout"; }
  Traits traits() const override { return {.layout = LayoutRule::any}; }
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    ValueType type = inputs[0];
    type.layout = type.layout == Layout::plain ? Layout::image : Layout::plain;
    return {type};
  }
  // Differentiation brings every gradient into its value's layout.
  void backward(Backward& pass) const override {
    pass.input_gradients[0] = pass.output_gradients[0];
  }
};

Layout layout_for(LayoutRule rule, const std::vector<Value>& inputs) {
  const bool has_image =
      std::ranges::any_of(inputs, [](Value input) { return input.type().layout == Layout::image; });
  const bool image = rule == LayoutRule::image || (rule == LayoutRule::any && has_image);
  return image ? Layout::image : Layout::plain;
}

template <class Named>
void require_new(const std::vector<Named>& list, std::string_view name, std::string_view kind) {
  if (std::ranges::find(list, name, &Named::name) != list.end()) {
    reject("the model has two {} called \"{}\". Rename one.", kind, name);
  }
}

void require_tally(Value value, std::string_view name) {
  if (value.type() != tally_type()) {
    reject("\"{}\" is {}, not a sum and its count. Use a loss or metric of lockstep::nn.", name,
           to_string(value.type()));
  }
}

/// A new variable, or the one that already has the name.
Value declare(Graph& graph, Variable variable, DType dtype, const Shape& shape) {
  Program& program = GraphInternals::program_of(graph);
  if (shape.elements() == 0)
    reject("the variable {} is empty: {}", variable.name, to_string(shape));
  const auto known = std::ranges::find(program.variables, variable.name, &Variable::name);
  if (known != program.variables.end()) {
    const Value tied(graph, known->value);
    if (tied.shape() != shape || known->kind != variable.kind) {
      reject("the variable {} is used as {} and as {}. Give each layer its own name.",
             variable.name, to_string(tied.shape()), to_string(shape));
    }
    return tied;
  }
  variable.value = program.add_value({dtype, shape, false});
  variable.frozen = std::ranges::any_of(
      program.options.freeze, [&](const auto& pattern) { return covers(pattern, variable.name); });
  return {graph, program.variables.emplace_back(std::move(variable)).value};
}

Variable& variable_of(Program& program, ValueId value) {
  const auto variable = std::ranges::find(program.variables, value, &Variable::value);
  if (variable == program.variables.end()) reject("expected a variable, found a computed value");
  return *variable;
}

}  // namespace

Graph& Value::graph() const {
  if (graph_ == nullptr) reject("the model uses a Value that was never set");
  return *graph_;
}

ValueType Value::type() const {
  return GraphInternals::program_of(graph()).types[id_];
}

void Operation::backward(Backward& /*pass*/) const {
  reject("the loss depends on a variable through {}, which has no backward rule", describe());
}

std::shared_ptr<const Operation> Operation::fuse(const Operation& /*next*/) const {
  return nullptr;
}

bool Graph::training() const {
  return program_.mode == Mode::training;
}

BatchNorm Graph::batch_norm() const {
  return program_.options.batch_norm;
}

Value Graph::input(std::string_view name, const Shape& shape, DType dtype) {
  require_new(program_.inputs, name, "inputs");
  if (shape.elements() == 0) reject("the input \"{}\" is empty: {}", name, to_string(shape));
  program_.inputs.push_back({std::string(name), program_.add_value({dtype, shape})});
  return {*this, program_.inputs.back().value};
}

Value Graph::labels(std::string_view name, const Shape& shape) {
  return input(name, shape, DType::i32);
}

Value Graph::parameter(std::string_view name, const Shape& shape, const ParameterOptions& options) {
  return declare(*this, {std::string(name), Variable::Kind::parameter, options}, DType::f32, shape);
}

Value Graph::buffer(std::string_view name, const Shape& shape, const Initializer& init) {
  return declare(*this, {std::string(name), Variable::Kind::buffer, {init}}, DType::f32, shape);
}

void Graph::count_steps(std::string_view name) {
  declare(*this, {std::string(name), Variable::Kind::counter}, DType::i64, {});
}

void Graph::track(Value buffer, Value sum, float momentum) {
  Variable& variable = variable_of(program_, id_of(buffer));
  if (variable.kind != Variable::Kind::buffer || sum.type() != buffer.type()) {
    reject("{} cannot track a value of {}", variable.name, to_string(sum.type()));
  }
  if (!(momentum > 0 && momentum <= 1)) {
    reject("{}: expected a momentum above 0 and at most 1, found {}", variable.name, momentum);
  }
  require_new(program_.statistics, variable.name, "running averages");
  if (variable.frozen) return;
  variable.momentum = momentum;
  program_.statistics.push_back({variable.name, id_of(sum)});
}

bool Graph::frozen(Value variable) const {
  return variable_of(program_, id_of(variable)).frozen;
}

Value Graph::sum_across_ranks(Value value) {
  if (!training() || value.type().per_example || value.type().dtype != DType::f64) {
    reject("ranks add up only f64 sums over their examples, and only in training");
  }
  return apply(std::make_shared<SumAcrossRanks>(), {value})[0];
}

void Graph::output(std::string_view name, Value value) {
  require_new(program_.outputs, name, "outputs");
  if (!value.type().per_example) reject("the output \"{}\" does not depend on the example", name);
  program_.outputs.push_back({std::string(name), id_of(in_layout(value, Layout::plain))});
}

void Graph::minimize(Value loss) {
  require_tally(loss, "loss");
  if (program_.tallies[0].value != no_value) reject("a model can minimize only one loss");
  program_.tallies[0].value = id_of(loss);
}

void Graph::metric(std::string_view name, Value tally, Report report) {
  require_new(program_.tallies, name, "metrics");
  require_tally(tally, name);
  program_.tallies.push_back({std::string(name), id_of(tally), report});
}

std::vector<Value> Graph::apply(std::shared_ptr<const Operation> operation,
                                std::vector<Value> inputs) {
  const Layout layout = layout_for(operation->traits().layout, inputs);
  Node node{std::move(operation)};
  std::vector<ValueType> types;
  for (Value& input : inputs) {
    if (input.type().per_example && input.shape().rank() == 3) input = in_layout(input, layout);
    node.inputs.push_back(id_of(input));
    types.push_back(input.type());
  }
  std::vector<Value> outputs;
  for (const ValueType& type : node.operation->outputs(types)) {
    node.outputs.push_back(program_.add_value(type));
    outputs.emplace_back(*this, node.outputs.back());
  }
  program_.nodes.push_back(std::move(node));
  return outputs;
}

Value Graph::in_layout(Value value, Layout layout) {
  const ValueId id = id_of(value);
  if (value.type().layout == layout) return value;
  if (program_.twins[id] == no_value) {
    const ValueId twin = apply(std::make_shared<Relayout>(), {value}).front().id();
    program_.twins[id] = twin;
    program_.twins[twin] = id;
  }
  return {*this, program_.twins[id]};
}

Value Graph::example_ids() {
  return {*this, program_.example_ids};
}

void Graph::limit(Value indices, Range allowed) {
  ValueId source = id_of(indices);
  for (auto node = program_.nodes.rbegin(); node != program_.nodes.rend(); ++node) {
    if (node->operation->traits().view && node->outputs[0] == source) source = node->inputs[0];
  }
  const auto input = std::ranges::find(program_.inputs, source, &Input::value);
  if (input == program_.inputs.end()) return;  // Whoever computes indices answers for them.
  input->allowed = {std::max(input->allowed.begin, allowed.begin),
                    std::min(input->allowed.end, allowed.end)};
}

int Graph::id_of(Value value) const {
  if (&value.graph() != this) reject("the model uses a Value of another graph");
  return value.id();
}

}  // namespace lockstep
