// Records a model's forward pass into a Program, and checks each call as it is recorded.
#include <algorithm>
#include <cmath>

#include <lockstep/graph/graph.hpp>

#include "core/fail.hpp"
#include "graph/builtin.hpp"
#include "graph/counting.hpp"
#include "graph/rearrange.hpp"

namespace lockstep {
namespace {

/// Brings the inputs into the layouts that the operation takes.
void convert_layouts(const Traits& traits, std::vector<Value>& inputs) {
  const auto can_be_image = [&](Value input) {
    return input.type().per_example && input.shape().rank() == traits.spatial_axes + 1;
  };
  const bool has_image = std::ranges::any_of(inputs, [&](Value input) {
    return can_be_image(input) && input.type().layout == Layout::image;
  });
  const bool image =
      traits.layout == LayoutRule::image || (traits.layout == LayoutRule::any && has_image);
  for (Value& input : inputs) {
    input = in_layout(input, image && can_be_image(input) ? Layout::image : Layout::plain);
  }
}

/// An operation that reads a parameter is that parameter's layer.
std::string origin_of_results(const Program& program, const Node& node) {
  std::string origin;
  for (const ValueId input : node.inputs) {
    const std::string& own = program.origins[input];
    if (origin.empty() || (!own.empty() && !program.types[input].per_example)) origin = own;
  }
  return origin;
}

template <class Named>
void require_new(const std::vector<Named>& list, std::string_view name, std::string_view kind) {
  if (std::ranges::find(list, name, &Named::name) != list.end()) {
    reject("the model has two {} called \"{}\". Rename one.", kind, name);
  }
}

void require_tally(Value value, std::string_view name) {
  if (value.type() != tally_type()) {
    reject(
        "\"{}\" is {}, not a sum and its count.\nUse a loss or metric of lockstep::nn, such as "
        "nn::tally.",
        name, to_string(value.type()));
  }
}

/// Checks an operation's traits, on which the memory planner relies.
void check_traits(const Operation& operation, std::span<const ValueType> inputs,
                  std::span<const ValueType> outputs) {
  const Traits traits = operation.traits();
  for (const std::size_t index : traits.overwrites) {
    if (index < inputs.size()) continue;
    reject("{} overwrites input {}, which it does not have", operation.describe(), index);
  }
  if (!traits.view || dynamic_cast<const Intrinsic*>(&operation) != nullptr) return;
  if (inputs.empty() || outputs.size() != 1 || outputs[0].with(inputs[0].shape) != inputs[0] ||
      outputs[0].shape.elements() != inputs[0].shape.elements()) {
    reject("{} is a view, so its one output must be its first input under another shape",
           operation.describe());
  }
}

/// Declares a parameter or buffer, or returns the one that already has the name.
Value declare(Graph& graph, Variable variable, DType dtype, const Shape& shape) {
  Program& program = GraphInternals::program_of(graph);
  if (shape.elements() == 0)
    reject("the variable {} is empty: {}", variable.name, to_string(shape));
  const auto known = std::ranges::find(program.variables, variable.name, &Variable::name);
  if (known != program.variables.end()) {
    const Value tied = GraphInternals::value(graph, known->value);
    if (tied.shape() != shape || known->kind != variable.kind) {
      reject("the variable {} is used as {} and as {}. Give each layer its own name.",
             variable.name, to_string(tied.shape()), to_string(shape));
    }
    // A penalty may name a layer's parameter before the layer says how it starts.
    if (!known->options.init && !known->first_value && variable.options.init) {
      known->options = variable.options;
      known->frozen = program.options.freezes(*known);
    }
    return tied;
  }
  variable.value = program.add_value({dtype, shape, false});
  program.origins[variable.value] =
      fmt::format("the layer \"{}\"", variable.name.substr(0, variable.name.rfind('.')));
  variable.is_base = program.options.adapters.rank > 0 &&
                     !variable.name.ends_with(Adapters::down) &&
                     !variable.name.ends_with(Adapters::up);
  variable.frozen = program.options.freezes(variable);
  return GraphInternals::value(graph, program.variables.emplace_back(std::move(variable)).value);
}

Variable& variable_of(Value value) {
  auto& variables = GraphInternals::program_of(value.graph()).variables;
  const auto variable =
      std::ranges::find(variables, GraphInternals::id_of(value.graph(), value), &Variable::value);
  if (variable == variables.end()) fail("expected a variable, found a computed value");
  return *variable;
}

/// The index of the input that a value is, under any shape.
std::optional<std::size_t> input_behind(const Program& program, ValueId value) {
  for (auto node = program.nodes.rbegin(); node != program.nodes.rend(); ++node) {
    if (std::ranges::count(node->outputs, value) == 0) continue;
    if (!node->operation->traits().view) return std::nullopt;
    value = node->inputs[0];
  }
  const auto input = std::ranges::find(program.inputs, value, &Input::value);
  if (input == program.inputs.end()) return std::nullopt;
  return input - program.inputs.begin();
}

}  // namespace

ValueId GraphInternals::id_of(const Graph& graph, Value value) {
  if (&value.graph() != &graph) reject("the model uses a Value of another graph");
  return value.id_;
}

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

bool Graph::training() const {
  return program_.mode == Mode::training;
}

Value Graph::input(std::string_view name, const Shape& shape, DType dtype) {
  require_new(program_.inputs, name, "inputs");
  if (shape.elements() == 0) reject("the input \"{}\" is empty: {}", name, to_string(shape));
  program_.inputs.push_back({std::string(name), program_.add_value({dtype, shape})});
  program_.origins.back() = fmt::format("the input \"{}\"", name);
  return GraphInternals::value(*this, program_.inputs.back().value);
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

Value Graph::buffer(std::string_view name, const Tensor& values) {
  const Variable variable{.name = std::string(name),
                          .kind = Variable::Kind::buffer,
                          .first_value = std::make_shared<const Tensor>(values)};
  return declare(*this, variable, values.dtype(), values.shape());
}

void Graph::alias(std::string_view name, Value variable) {
  require_new(program_.variables, name, "variables");
  Variable& named = variable_of(variable);
  if (std::ranges::count(named.aliases, name) == 0) named.aliases.emplace_back(name);
  named.frozen = program_.options.freezes(named);
}

void Graph::output(std::string_view name, Value value) {
  require_new(program_.outputs, name, "outputs");
  if (!value.type().per_example) reject("the output \"{}\" does not depend on the example", name);
  program_.outputs.push_back(
      {std::string(name), GraphInternals::id_of(*this, in_layout(value, Layout::plain))});
}

void Graph::minimize(Value loss) {
  minimize(total_loss, loss);
}

void Graph::minimize(std::string_view name, Value loss, double weight) {
  require_tally(loss, name);
  auto& tallies = program_.tallies;
  const auto earlier = std::span(tallies).first(program_.losses.size());
  if (!earlier.empty() && (name == total_loss || earlier[0].name == total_loss)) {
    reject(
        "the model has several losses, and \"loss\" is their sum.\n"
        "Give each a name of its own, as in minimize(\"name\", loss, weight).");
  }
  require_new(tallies, name, "losses or metrics");
  if (!std::isfinite(weight)) reject("the loss \"{}\" cannot have a weight of {}", name, weight);
  const ValueId id = GraphInternals::id_of(*this, loss);
  if (const auto same = std::ranges::find(earlier, id, &NamedValue::value); same != earlier.end()) {
    reject("the losses \"{}\" and \"{}\" are one tally. Minimize it once, with both weights added.",
           same->name, name);
  }
  tallies.insert(tallies.begin() + std::ssize(earlier), {std::string(name), id});
  program_.losses.push_back({weight, program_.add_value({DType::f32, {}, false})});
  if (training() && program_.losses.size() > 1) program_.counting = counting_program(program_);
}

void Graph::metric(std::string_view name, Value tally, Report report) {
  if (name == total_loss) reject("a metric cannot be called \"loss\". Rename it.");
  require_new(program_.tallies, name, "losses or metrics");
  require_tally(tally, name);
  program_.tallies.push_back({std::string(name), GraphInternals::id_of(*this, tally), report});
}

std::vector<Value> Graph::apply(std::shared_ptr<const Operation> operation,
                                std::vector<Value> inputs) {
  if (!operation) reject("the model applies an operation that is null");
  convert_layouts(operation->traits(), inputs);
  Node node{std::move(operation)};
  std::vector<ValueType> types;
  for (const Value input : inputs) {
    node.inputs.push_back(GraphInternals::id_of(*this, input));
    types.push_back(input.type());
  }
  std::vector<ValueType> output_types;
  try {
    output_types = node.operation->outputs(types);
  } catch (const InputError& error) {
    reject("{}{}", error.what(), origins_of(inputs));
  }
  check_traits(*node.operation, types, output_types);
  std::vector<Value> outputs;
  for (const ValueType& type : output_types) {
    node.outputs.push_back(program_.add_value(type));
    program_.origins.back() = origin_of_results(program_, node);
    outputs.push_back(GraphInternals::value(*this, node.outputs.back()));
  }
  program_.nodes.push_back(std::move(node));
  return outputs;
}

void Graph::limit(Value indices, Range allowed) {
  const auto input = input_behind(program_, GraphInternals::id_of(*this, indices));
  if (!input) return;  // Whoever computes indices answers for them.
  Range& known = program_.inputs[*input].allowed;
  known = {std::max(known.begin, allowed.begin), std::min(known.end, allowed.end)};
}

std::string origins_of(const std::vector<Value>& values) {
  std::string line;
  for (const Value value : values) {
    const Graph& graph = value.graph();
    const std::string& origin =
        GraphInternals::program_of(graph).origins[GraphInternals::id_of(graph, value)];
    if (origin.empty()) continue;
    line += fmt::format("{} {} comes from {}.", line.empty() ? "\nThe" : " The",
                        to_string(value.type()), origin);
  }
  return line;
}

void track_running_average(Value buffer, Value sum, float momentum) {
  Program& program = GraphInternals::program_of(buffer.graph());
  Variable& variable = variable_of(buffer);
  if (!(momentum > 0 && momentum <= 1)) {
    reject("{}: expected a momentum above 0 and at most 1, found {}", variable.name, momentum);
  }
  require_new(program.statistics, variable.name, "running averages");
  if (variable.frozen) return;
  variable.momentum = momentum;
  program.statistics.push_back({variable.name, GraphInternals::id_of(buffer.graph(), sum)});
}

void count_steps(Graph& graph, std::string_view name) {
  // The model may have declared it as a buffer, to give it a first value.
  for (Variable& known : GraphInternals::program_of(graph).variables) {
    if (known.name != name || GraphInternals::value(graph, known.value).type().dtype != DType::i64)
      continue;
    known.kind = Variable::Kind::counter;
  }
  declare(graph, {std::string(name), Variable::Kind::counter}, DType::i64, {});
}

bool is_frozen(Value variable) {
  return variable_of(variable).frozen;
}

Value all_reduce(Value value) {
  return value.graph().apply(std::make_shared<AllReduce>(), {value})[0];
}

}  // namespace lockstep
