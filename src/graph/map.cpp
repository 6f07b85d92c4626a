#include "graph/map.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "graph/rearrange.hpp"

namespace lockstep {
namespace {

using kernels::Opcode;

/// Whether two values have their elements in the same places.
bool lie_alike(const ValueType& a, const ValueType& b) {
  return a.shape == b.shape && a.per_example == b.per_example && a.layout == b.layout;
}

std::uint64_t hash_of(const kernels::Map& map) {
  std::vector<std::int32_t> words = map.results;
  for (const auto& [opcode, arguments, immediate] : map.code) {
    words.insert(words.end(), {static_cast<int>(opcode), immediate});
    words.insert(words.end(), arguments.begin(), arguments.end());
  }
  return hash_bytes(std::as_bytes(std::span(words)));
}

/// Records a program that loads some of the `values`. All `outputs` have one shape and layout.
std::vector<Value> record_written(Graph& graph, std::vector<std::string> names,
                                  const WrittenMap& written, const std::vector<Value>& values,
                                  std::vector<ValueType> outputs) {
  std::vector<Value> inputs;
  std::vector<ValueType> types;
  for (const int index : written.inputs) {
    const Value input = values[index];
    const bool follows =
        input.type().per_example && input.shape().rank() == outputs[0].shape.rank();
    inputs.push_back(in_layout(input, follows ? outputs[0].layout : Layout::plain));
    types.push_back(inputs.back().type());
  }
  return graph.apply(
      std::make_shared<MapOp>(std::move(names), written.map, types, std::move(outputs)), inputs);
}

}  // namespace

MapOp::MapOp(std::vector<std::string> names, const kernels::Map& map, std::vector<ValueType> inputs,
             std::vector<ValueType> outputs)
    : Builtin(map),
      names_(std::move(names)),
      inputs_(std::move(inputs)),
      outputs_(std::move(outputs)) {}

bool MapOp::is_just(Opcode opcode) const {
  return spec().code.size() == inputs_.size() + 1 && spec().code.back().opcode == opcode &&
         inputs_.size() == (spec().code.back().arguments[1] < 0 ? 1 : 2) && outputs_.size() == 1 &&
         outputs_[0].dtype == DType::f32 &&
         std::ranges::count(inputs_, outputs_[0]) == std::ssize(inputs_);
}

bool MapOp::has_slope(std::size_t output, const std::vector<bool>& inputs) const {
  std::vector<bool> has_gradient(outputs_.size());
  has_gradient[output] = true;
  MapWriter writer;
  return std::ranges::any_of(write_backward(writer, spec(), inputs, has_gradient),
                             &Expression::operator bool);
}

std::string MapOp::describe() const {
  constexpr std::size_t most_named = 4;
  std::string text = names_.size() == 1 ? names_[0] : "element-wise";
  // The names alone do not tell a program's numbers, or how a chain is wired.
  if (spec().code.size() > inputs_.size() + 1) text += fmt::format(" ({:x})", hash_of(spec()));
  for (std::size_t index = 0; names_.size() > 1 && index < names_.size(); ++index) {
    if (index == most_named) return text + fmt::format(" + {} more", names_.size() - index);
    text += " + " + names_[index];
  }
  return text;
}

Traits MapOp::traits() const {
  const ValueType& result = outputs_[0];
  Traits traits{.layout = result.layout == Layout::image ? LayoutRule::image : LayoutRule::plain,
                .spatial_axes = result.shape.rank() - 1};
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    if (lie_alike(inputs_[index], result)) traits.overwrites.push_back(index);
  }
  return traits;
}

std::vector<ValueType> MapOp::outputs(std::span<const ValueType> /*inputs*/) const {
  return outputs_;
}

void MapOp::backward(Backward& pass) const {
  std::vector<Value> values = pass.inputs;
  values.insert(values.end(), pass.outputs.begin(), pass.outputs.end());
  values.insert(values.end(), pass.output_gradients.begin(), pass.output_gradients.end());
  std::vector<bool> has_gradient;
  for (const Value gradient : pass.output_gradients) has_gradient.push_back(bool{gradient});
  MapWriter writer;
  const std::vector<Expression> gradients =
      write_backward(writer, spec(), pass.wanted, has_gradient);

  // A gradient that is an output's own, as in a sum, needs no kernel. Inputs may share one.
  std::vector<Expression> computed;
  std::vector<Value> whole(gradients.size());
  for (std::size_t input = 0; input < gradients.size(); ++input) {
    if (!gradients[input]) continue;
    const WrittenMap alone = writer.finish({&gradients[input], 1});
    if (alone.map.code.size() == 1 && alone.inputs.size() == 1) {
      whole[input] = values[alone.inputs[0]];
    } else if (std::ranges::count(computed, gradients[input].index, &Expression::index) == 0) {
      computed.push_back(gradients[input]);
    }
  }
  std::vector<Value> results;
  if (!computed.empty()) {
    std::vector<std::string> names(names_.rbegin(), names_.rend());
    for (std::string& name : names) name += " backward";
    ValueType type = outputs_[0];
    type.dtype = DType::f32;
    results = record_written(pass.outputs[0].graph(), names, writer.finish(computed), values,
                             std::vector(computed.size(), type));
  }

  for (std::size_t input = 0; input < gradients.size(); ++input) {
    if (!gradients[input]) continue;
    const auto result = std::ranges::find(computed, gradients[input].index, &Expression::index);
    const Value gradient = whole[input] ? whole[input] : results[result - computed.begin()];
    const ValueType& type = inputs_[input];
    pass.input_gradients[input] = broadcast_to(
        sum_to(gradient, type.shape, type.per_example, names_.back() + " backward sum"), type);
  }
}

std::unique_ptr<Kernel> MapOp::prepare(Device& device, const Operands& operands) const {
  // The kernel wants all operands of one rank. The axes that an input lacks follow the batch.
  const ValueType& result = outputs_[0];
  Operands aligned = operands;
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    Shape shape = with_rank(inputs_[index].shape, result.shape.rank());
    if (result.per_example) {
      shape = shape.prepend(inputs_[index].per_example ? operands.outputs[0].shape[0] : 1);
    }
    aligned.inputs[index].shape = shape;
  }
  return Builtin::prepare(device, aligned);
}

bool is_just(const Operation& operation, Opcode opcode) {
  const auto* map = dynamic_cast<const MapOp*>(&operation);
  return map != nullptr && map->is_just(opcode);
}

std::vector<Expression> write_backward(MapWriter& writer, const kernels::Map& map,
                                       const std::vector<bool>& wanted,
                                       const std::vector<bool>& has_gradient) {
  const std::size_t inputs = wanted.size();
  const std::size_t outputs = has_gradient.size();
  // Gradients come first in the program, so that the result takes the memory of one.
  std::vector<Expression> loads(inputs + 2 * outputs);
  for (std::size_t index = inputs + outputs; index < loads.size(); ++index) {
    if (has_gradient[index - inputs - outputs]) loads[index] = writer.load(static_cast<int>(index));
  }
  for (std::size_t index = 0; index < inputs + outputs; ++index) {
    loads[index] = writer.load(static_cast<int>(index));
  }
  const std::span all(loads);
  std::vector<Expression> gradients = differentiate(
      writer, map, all.first(inputs), all.subspan(inputs, outputs), all.last(outputs));
  for (std::size_t index = 0; index < inputs; ++index) {
    if (!wanted[index]) gradients[index] = {};
  }
  return gradients;
}

Value record_map(Graph& graph, std::string name, std::vector<Value> inputs, ValueType result,
                 const Formula& formula) {
  MapWriter writer;
  std::vector<Expression> loads;
  for (const Value input : inputs) {
    loads.push_back(writer.load(static_cast<int>(loads.size())));
    if (input.shape().rank() == result.shape.rank() && input.type().layout == Layout::image) {
      result.layout = Layout::image;
    }
  }
  // With no input, a formula still needs a writer for its numbers.
  if (loads.empty()) loads.push_back(writer.own(0));
  const Expression element = formula(loads);
  return record_written(graph, {std::move(name)}, writer.finish({&element, 1}), inputs,
                        {result})[0];
}

Value broadcast_to(Value x, const ValueType& type, float scale) {
  const ValueType given = x.type();
  if (scale == 1 && given.dtype == type.dtype && given.per_example == type.per_example &&
      given.shape.elements() == type.shape.elements()) {
    return view_as(x, type.shape);
  }
  return record_map(x.graph(), "broadcast", {x}, type,
                    [&](auto inputs) { return scale == 1 ? inputs[0] : scale * inputs[0]; });
}

Value zeros(Graph& graph, const ValueType& type) {
  return record_map(graph, "zeros", {}, type, [](auto /*inputs*/) { return Expression(0); });
}

}  // namespace lockstep
