// Activations, element-wise arithmetic with broadcasting, means and dropout.
#include <array>

#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "graph/builtin.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

class Activate final : public Builtin<kernels::Activate> {
 public:
  using Builtin::Builtin;

  std::string describe() const override {
    constexpr std::array names{"relu", "gelu", "gelu_tanh", "tanh", "sigmoid", "silu"};
    return names.at(static_cast<std::size_t>(spec().function));
  }
  Traits traits() const override { return {.layout = LayoutRule::any, .overwrites = {0}}; }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    require_floats(describe(), inputs[0]);
    return {inputs[0]};
  }

  void backward(Backward& pass) const override {
    const Value dy = pass.output_gradients[0];
    const Value at = derivative_from_result(spec().function) ? pass.outputs[0] : pass.inputs[0];
    pass.input_gradients = call({describe() + " backward",
                                 kernels::ActivateBackward{spec().function},
                                 {dy, at},
                                 {dy.type()},
                                 traits()});
  }

  std::shared_ptr<const Operation> fuse(const Operation& next) const override {
    const auto* pool = spec_of<kernels::MaxPool>(next);
    return pool != nullptr && is_relu(*this) ? make_max_pool({pool->window, true}) : nullptr;
  }
};

class Add final : public Builtin<kernels::Add> {
 public:
  using Builtin::Builtin;

  std::string describe() const override { return spec().relu ? "add + relu" : "add"; }
  Traits traits() const override { return {.layout = LayoutRule::any, .overwrites = {0, 1}}; }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0]};
  }

  void backward(Backward& pass) const override {
    pass.input_gradients.assign(2, gradient_before_relu(pass, spec().relu));
  }

  std::shared_ptr<const Operation> fuse(const Operation& next) const override {
    return is_relu(next) ? std::make_shared<Add>(kernels::Add{.relu = true}) : nullptr;
  }
};

class Multiply final : public Builtin<kernels::Multiply> {
 public:
  using Builtin::Builtin;

  std::string describe() const override { return "multiply"; }
  Traits traits() const override { return {.layout = LayoutRule::any, .overwrites = {0, 1}}; }
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0]};
  }

  void backward(Backward& pass) const override {
    const Value dy = pass.output_gradients[0];
    pass.input_gradients = {multiply(dy, pass.inputs[1]), multiply(dy, pass.inputs[0])};
  }
};

std::vector<Value> broadcast_both(std::string_view who, Value a, Value b) {
  require_floats(who, a.type());
  require_floats(who, b.type());
  const Shape shape = common_shape(who, a.shape(), b.shape());
  const bool per_example = a.type().per_example || b.type().per_example;
  return {broadcast(a, shape, per_example), broadcast(b, shape, per_example)};
}

Value repeat(Value x, std::int64_t inner, const ValueType& result) {
  return apply({fmt::format("broadcast (to {})", to_string(result.shape)), kernels::Repeat{inner},
                kernels::SumAxis{inner}, result},
               x);
}

/// The shape with dimensions of 1 put before it.
Shape with_rank(Shape shape, int rank) {
  while (shape.rank() < rank) shape = shape.prepend(1);
  return shape;
}

// The mask is a function of the example, so backward computes it again and nothing stores it.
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

}  // namespace

Value relu(Value x) {
  return record<Activate>(kernels::Activate{kernels::Activation::relu}, {x});
}

Value gelu(Value x) {
  return record<Activate>(kernels::Activate{kernels::Activation::gelu}, {x});
}

Value gelu_tanh(Value x) {
  return record<Activate>(kernels::Activate{kernels::Activation::gelu_tanh}, {x});
}

Value tanh(Value x) {
  return record<Activate>(kernels::Activate{kernels::Activation::tanh}, {x});
}

Value sigmoid(Value x) {
  return record<Activate>(kernels::Activate{kernels::Activation::sigmoid}, {x});
}

Value silu(Value x) {
  return record<Activate>(kernels::Activate{kernels::Activation::silu}, {x});
}

Shape common_shape(std::string_view who, const Shape& a, const Shape& b) {
  Shape shape = with_rank(a, b.rank());
  for (int axis = -1; axis >= -b.rank(); --axis) {
    if (shape[axis] == 1) shape = shape.with(axis, b[axis]);
    if (b[axis] != 1 && b[axis] != shape[axis]) {
      reject("{}: the shapes {} and {} do not fit each other", who, to_string(a), to_string(b));
    }
  }
  return shape;
}

Value broadcast(Value x, const Shape& shape, bool per_example) {
  x = reshape(x, with_rank(x.shape(), shape.rank()));
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (x.shape()[axis] == shape[axis]) continue;
    x = repeat(x, shape.slice(axis + 1, shape.rank()).elements(),
               {DType::f32, x.shape().with(axis, shape[axis]), x.type().per_example});
  }
  return per_example && !x.type().per_example ? repeat(x, shape.elements(), {DType::f32, shape})
                                              : x;
}

Value add(Value a, Value b) {
  return record<Add>(kernels::Add{}, broadcast_both("add", a, b));
}

Value multiply(Value a, Value b) {
  return record<Multiply>(kernels::Multiply{}, broadcast_both("multiply", a, b));
}

Value scale(Value x, float factor) {
  const kernels::Repeat once{x.shape().elements(), factor};
  return apply(
      {fmt::format("scale (by {})", factor), once, once, x.type(), {.layout = LayoutRule::any}}, x);
}

Value mean(Value x, int axis) {
  const Shape shape = x.shape();
  const int index = shape.rank() + from_end("mean", shape, axis);
  const Shape after = shape.slice(index + 1, shape.rank());
  Shape result = shape.slice(0, index);
  for (const std::int64_t size : after) result = result.append(size);
  const float share = 1 / static_cast<float>(shape[index]);
  return apply({fmt::format("mean (along axis {})", index),
                kernels::SumAxis{after.elements(), share},
                kernels::Repeat{after.elements(), share},
                {DType::f32, result, x.type().per_example}},
               x);
}

Value dropout(std::string_view name, Value x, float probability) {
  require_floats(name, x.type());
  if (!x.type().per_example) reject("{}: dropout applies to examples, not to a variable", name);
  if (!(probability >= 0 && probability < 1)) {
    reject("{}: expected a probability of at least 0 and below 1, found {}", name, probability);
  }
  Graph& graph = x.graph();
  if (!graph.training() || probability == 0) return x;
  const Program& program = GraphInternals::program_of(graph);
  return record<Dropout>(kernels::Dropout{probability, Purpose::named(member("dropout", name))},
                         {x, GraphInternals::value(graph, program.example_ids),
                          GraphInternals::value(graph, program.step_settings)});
}

}  // namespace lockstep::nn
