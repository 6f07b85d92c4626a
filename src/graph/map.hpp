// Element-wise operations. Each is a small program, so that a chain of them can become one, whose
// backward pass is one too.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "graph/builtin.hpp"
#include "graph/expression.hpp"

namespace lockstep {

class MapOp final : public Builtin<kernels::Map> {
 public:
  /// `names` are those of the operations in the chain. The inputs broadcast to the outputs.
  MapOp(std::vector<std::string> names, const kernels::Map& map, std::vector<ValueType> inputs,
        std::vector<ValueType> outputs);

  const std::vector<std::string>& names() const { return names_; }
  /// Whether it applies this one instruction to f32 inputs, none of which is broadcast.
  bool is_just(kernels::Opcode opcode) const;
  /// Whether a gradient can flow from this output to any of the marked inputs.
  bool has_slope(std::size_t output, const std::vector<bool>& inputs) const;

  std::string describe() const override;
  Traits traits() const override;
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override;
  void backward(Backward& pass) const override;
  std::unique_ptr<Kernel> prepare(Device& device, const Operands& operands) const override;

 private:
  std::vector<std::string> names_;
  std::vector<ValueType> inputs_;
  std::vector<ValueType> outputs_;
};

/// Whether the operation is a MapOp that is just this instruction.
bool is_just(const Operation& operation, kernels::Opcode opcode);

/// Writes a map's backward pass for the `wanted` inputs. It loads the map's inputs, then its
/// outputs, and then the gradients of those that have one. An input's gradient is no expression
/// where it is zero or not wanted.
std::vector<Expression> write_backward(MapWriter& writer, const kernels::Map& map,
                                       const std::vector<bool>& wanted,
                                       const std::vector<bool>& has_gradient);

/// Gives an element of the result from the same element of each input.
using Formula = std::function<Expression(std::span<const Expression> inputs)>;

/// Records a map whose result has the dtype and shape of `result`, and a batch dimension if that
/// has one. The inputs must broadcast to it. The result is an image if `result` or an input is.
Value record_map(Graph& graph, std::string name, std::vector<Value> inputs, ValueType result,
                 const Formula& formula);

/// Repeats `x` until it has the type, times `scale` if it holds floats. It also converts between
/// f32 and f64.
Value broadcast_to(Value x, const ValueType& type, float scale = 1);

/// Zeros of that type.
Value zeros(Graph& graph, const ValueType& type);

}  // namespace lockstep
