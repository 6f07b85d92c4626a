// Linear layers, their low-rank adapters, and embeddings.
#include <algorithm>

#include <lockstep/nn/init.hpp>
#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "graph/program.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

class Linear final : public Builtin<kernels::Linear> {
 public:
  /// The gradient of a layer's input is the same kernel under another `name`.
  explicit Linear(const kernels::Linear& spec, std::string_view name = "linear")
      : Builtin(spec), name_(name) {}

  std::string describe() const override {
    return fmt::format("{}{}{}{}{}", name_, spec().inputs_first ? " (weights [in, out])" : "",
                       spec().bias ? " + bias" : "", spec().residual ? " + residual" : "",
                       spec().relu ? " + relu" : "");
  }

  Traits traits() const override {
    return spec().residual ? Traits{.overwrites = {residual_index()}} : Traits{};
  }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0].with(inputs[0].shape.with(-1, inputs[1].shape[spec().inputs_first ? 1 : 0]))};
  }

  void backward(Backward& pass) const override {
    const Value x = pass.inputs[0];
    const Value weight = pass.inputs[1];
    const Value dy = gradient_before_relu(pass, spec().relu);
    const kernels::Linear back{.inputs_first = !spec().inputs_first};
    pass.input_gradients[0] =
        x.graph().apply(std::make_shared<Linear>(back, "linear backward data"), {dy, weight})[0];
    pass.input_gradients[1] = call({"linear backward weights",
                                    kernels::SumOuterProducts{},
                                    spec().inputs_first ? std::vector{x, dy} : std::vector{dy, x},
                                    {weight.type()}})[0];
    if (spec().bias) {
      const kernels::SumAxis sum_rows{.inner = dy.shape()[-1]};
      pass.input_gradients[2] =
          call({"linear backward bias", sum_rows, {dy}, {pass.inputs[2].type()}})[0];
    }
    if (spec().residual) pass.input_gradients[residual_index()] = dy;
  }

  std::shared_ptr<const Operation> fuse(const Operation& next) const override {
    const auto fused = fold_residual_or_relu(spec(), next);
    return fused ? std::make_shared<Linear>(*fused, name_) : nullptr;
  }

 private:
  std::size_t residual_index() const { return spec().bias ? 3 : 2; }

  std::string_view name_;
};

Value table(Graph& graph, std::string_view name, const EmbeddingOptions& options) {
  if (options.entries < 1 || options.width < 1) {
    reject("{}: a table cannot have {} rows of {}", name, options.entries, options.width);
  }
  return graph.parameter(member(name, "weight"), {options.entries, options.width},
                         {options.init ? options.init : init::normal(1)});
}

/// A head gets no adapter. Nor does a layer that shares the weight of an earlier one, such as an
/// embedding: an adapter could not be merged into it.
bool gets_adapter(const Program& program, const std::string& name, const LinearOptions& options) {
  const Adapters& adapters = program.options.adapters;
  if (adapters.rank == 0 || options.head || name == "lm_head") return false;
  if (std::ranges::count(program.adapted_layers, name, &AdaptedLayer::name) > 0) return true;
  return adapters.is_target(name) &&
         std::ranges::count(program.variables, member(name, "weight"), &Variable::name) == 0;
}

/// Hu et al., "LoRA: Low-rank adaptation of large language models", 2021. It starts as zero.
Value adapter(const AdaptedLayer& layer, Value x, std::int64_t units) {
  Graph& graph = x.graph();
  Program& program = GraphInternals::program_of(graph);
  if (std::ranges::count(program.adapted_layers, layer.name, &AdaptedLayer::name) == 0) {
    program.adapted_layers.push_back(layer);
  }
  const std::int64_t rank = program.options.adapters.rank;
  const std::int64_t width = x.shape()[-1];
  const Value down =
      graph.parameter(member(layer.name, Adapters::down), {rank, width}, {init::fan_in(width)});
  const Value up = graph.parameter(member(layer.name, Adapters::up), {units, rank});
  return linear(linear(x, down) * program.options.adapters.scale, up);
}

}  // namespace

Value linear(std::string_view name, Value x, std::int64_t units, const LinearOptions& options) {
  require_floats(name, x.type(), x.type().per_example ? 1 : 2);
  if (units < 1) reject("{}: expected at least 1 unit, found {}", name, units);
  Graph& graph = x.graph();
  const std::int64_t width = x.shape()[-1];
  const auto or_default = [&](const Initializer& given) {
    return given ? given : init::fan_in(width);
  };

  const bool is_adapted =
      gets_adapter(GraphInternals::program_of(graph), std::string(name), options);

  const auto class_axis = [&](int axis) {
    return options.head ? std::optional(axis) : std::nullopt;
  };
  const Value weight = graph.parameter(
      member(name, "weight"), options.inputs_first ? Shape{width, units} : Shape{units, width},
      {.init = or_default(options.weight_init),
       .class_axis = class_axis(options.inputs_first ? 1 : 0)});
  Value bias;
  if (options.bias) {
    bias = graph.parameter(
        member(name, "bias"), {units},
        {.init = or_default(options.bias_init), .decays = false, .class_axis = class_axis(0)});
  }
  const Value y = linear(x, weight, bias, options.inputs_first);
  return is_adapted ? y + adapter({std::string(name), options.inputs_first}, x, units) : y;
}

Value linear(Value x, Value weight, Value bias, bool inputs_first) {
  require_floats("linear", x.type(), 1);
  require_floats("linear", weight.type(), 2);
  const std::int64_t width = x.shape()[-1];
  const std::int64_t units = weight.shape()[inputs_first ? 1 : 0];
  require_operand("linear", "weight", weight,
                  inputs_first ? Shape{width, units} : Shape{units, width}, x);
  require_operand("linear", "bias", bias, {units}, x);

  const kernels::Linear spec{inputs_first, static_cast<bool>(bias)};
  const bool has_rows = x.type().per_example || x.shape().rank() > 1;
  if (has_rows && are_shared({weight, bias}) && has_kernel(x.graph(), spec)) {
    return record<Linear>(spec, bias ? std::vector{x, weight, bias} : std::vector{x, weight});
  }
  const Value product = matmul(x, inputs_first ? weight : transpose(weight, 0, 1));
  return bias ? product + bias : product;
}

Value times_weight(Value x, Value weight, bool inputs_first) {
  return record<Linear>(kernels::Linear{inputs_first}, {x, weight});
}

Value embedding(std::string_view name, Value ids, const EmbeddingOptions& options) {
  if (ids.type().dtype != DType::i32) {
    reject("{}: expected tokens (i32), found {}", name, to_string(ids.type()));
  }
  const Value weight = table(ids.graph(), name, options);
  ids.graph().limit(ids, {0, options.entries});
  return look_up("embedding", weight, 0, ids);
}

Value add_positions(std::string_view name, Value x, std::int64_t positions,
                    const Initializer& init) {
  require_floats(name, x.type(), 2);
  const std::int64_t tokens = x.shape()[-2];
  if (tokens > positions) {
    reject("{}: an example has {} tokens, and the model {} positions", name, tokens, positions);
  }
  return add(x, slice(table(x.graph(), name, {positions, x.shape()[-1], init}), 0, {0, tokens}));
}

}  // namespace lockstep::nn
