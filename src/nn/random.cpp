// Random numbers for each example, and the regularizers that use them. The numbers are a function
// of the example, so a backward pass can draw them again.
#include <numbers>

#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

class Dropout final : public Builtin<kernels::Dropout> {
 public:
  using Builtin::Builtin;

  std::string describe() const override {
    return fmt::format("dropout {} (key {:x})", spec().probability, spec().purpose.id);
  }
  Traits traits() const override { return {.overwrites = {0}}; }
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0]};
  }
  void backward(Backward& pass) const override {
    pass.input_gradients[0] =
        record<Dropout>(spec(), {pass.output_gradients[0], pass.inputs[1], pass.inputs[2]});
  }
};

Value uniform(std::string_view kind, std::string_view name, Graph& graph, const Shape& shape) {
  if (shape.elements() == 0) reject("{}: the shape {} is empty", name, to_string(shape));
  const Purpose purpose = Purpose::named(member(kind, name));
  return call({fmt::format("random numbers (key {:x}, {})", purpose.id, to_string(shape)),
               kernels::Uniform{purpose},
               random_keys(graph),
               {{DType::f32, shape}}})[0];
}

/// Checks the arguments, and returns whether anything is dropped in this pass.
bool drops(std::string_view name, Value x, float probability) {
  require_floats(name, x.type());
  if (!x.type().per_example) reject("{}: dropout applies to examples, not to a variable", name);
  if (!(probability >= 0 && probability < 1)) {
    reject("{}: expected a probability of at least 0 and below 1, found {}", name, probability);
  }
  return x.graph().training() && probability > 0;
}

Value dropped(Value x, Value uniform, float probability) {
  return x * where(uniform < probability, 0, 1 / (1 - probability));
}

}  // namespace

std::vector<Value> random_keys(Graph& graph) {
  const Program& program = GraphInternals::program_of(graph);
  return {GraphInternals::value(graph, program.example_ids),
          GraphInternals::value(graph, program.step_settings)};
}

kernels::Dropout dropout_spec(std::string_view name, Value x, float probability) {
  if (!drops(name, x, probability)) return {};
  return {probability, Purpose::named(member("dropout", name))};
}

Value rand(std::string_view name, Graph& graph, const Shape& shape) {
  return uniform("rand", name, graph, shape);
}

// The method is Box and Muller's.
Value randn(std::string_view name, Graph& graph, const Shape& shape) {
  return sqrt(-2 * log(1 - uniform("randn radius", name, graph, shape))) *
         cos(2 * std::numbers::pi * uniform("randn angle", name, graph, shape));
}

Value dropout(std::string_view name, Value x, float probability) {
  const kernels::Dropout spec = dropout_spec(name, x, probability);
  if (spec.probability == 0) return x;
  if (!has_kernel(x.graph(), spec)) {
    return dropped(x, uniform("dropout", name, x.graph(), x.shape()), probability);
  }
  const std::vector<Value> keys = random_keys(x.graph());
  return record<Dropout>(spec, {x, keys[0], keys[1]});
}

Value stochastic_depth(std::string_view name, Value x, float probability) {
  if (!drops(name, x, probability)) return x;
  return dropped(x, uniform("stochastic depth", name, x.graph(), {}), probability);
}

}  // namespace lockstep::nn
