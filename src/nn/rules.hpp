// Pieces of the shape, backward and fusion rules that several operations share.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/builtin.hpp"
#include "graph/map.hpp"

namespace lockstep::nn {

/// Throws unless `x` is f32 with at least `rank` dimensions. `who` begins the message.
void require_floats(std::string_view who, const ValueType& x, int rank = 0);

/// Throws unless `operand` is missing or holds floats in this shape, which follows from `x`. `what`
/// is a word such as "bias".
void require_operand(std::string_view who, std::string_view what, Value operand, const Shape& shape,
                     Value x);

/// Throws unless `x` holds floats, integers or booleans (f32, i32 or u8).
void require_numbers(std::string_view who, Value x);

/// Whether all examples share these values, as they do parameters. Missing ones do not count.
bool are_shared(const std::vector<Value>& values);

/// `axis`, counted from the start. Throws if `x` has no such axis.
int axis_of(std::string_view who, Value x, int axis);

/// The axes from 0 to `count - 1`.
std::vector<int> first_axes(int count);

/// The shape with the axes of `inserted` in place of one of its own.
Shape spliced(const Shape& shape, int axis, const Shape& inserted);

/// Returns `body(x, axis)`, which must keep the rank. An image is handed over as it lies in memory,
/// with its channels last, so that it needs no copy. Both axes count from the start.
Value along(Value x, int axis, const std::function<Value(Value plain, int axis)>& body);

/// Records an element-wise function of `x`, converted to floats.
Value map_floats(std::string_view name, Value x,
                 const std::function<Expression(Expression)>& formula);
Value map_floats(std::string_view name, Value x, kernels::Opcode opcode);

/// An operation that is linear in its one input, so that its backward pass is one fixed kernel.
struct LinearMap {
  std::string name;
  kernels::Spec forward;
  kernels::Spec backward;
  ValueType output;
  Traits traits;
};

Value apply(const LinearMap& map, Value x);

/// The shape to which both broadcast, if there is one.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

/// The shape to which all broadcast. Throws if there is none.
Shape common_shape(std::string_view who, const std::vector<Value>& values);

/// Repeats `x` until it has the shape, and is per example if asked to be.
Value broadcast(Value x, const Shape& shape, bool per_example);

/// x times a weight that is [inputs, units] or [units, inputs], by the fused kernel.
Value times_weight(Value x, Value weight, bool inputs_first);

/// The product of two stacks of matrices that fit each other, either of which may lie transposed.
Value stacked_matmul(Value a, Value b, const kernels::MatMul& transposed);

/// index_select with arguments that fit, under another name. The axis counts from the start.
Value look_up(std::string_view name, Value x, int axis, Value indices);

/// The examples' ids and the step's settings, which key random numbers.
std::vector<Value> random_keys(Graph& graph);

/// Checks the arguments of nn::dropout. The probability is 0 if this pass drops nothing.
kernels::Dropout dropout_spec(std::string_view name, Value x, float probability);

inline bool is_relu(const Operation& operation) {
  return is_just(operation, kernels::Opcode::relu);
}

/// For an operation that can add a residual and then apply a ReLU: its spec with `next` folded in,
/// if `next` is one of the two and comes in that order.
template <class Spec>
std::optional<Spec> fold_residual_or_relu(Spec spec, const Operation& next) {
  if (spec.relu) return std::nullopt;
  spec.relu = is_relu(next);
  if (spec.relu) return spec;
  if (spec.residual || !is_just(next, kernels::Opcode::add)) return std::nullopt;
  spec.residual = true;
  return spec;
}

/// The gradient before the ReLU that an operation applied last, if it applied one.
Value gradient_before_relu(const Backward& pass, bool relu);

/// The name of a layer's parameter or buffer, such as "fc.weight".
inline std::string member(std::string_view layer, std::string_view name) {
  return std::string(layer).append(".").append(name);
}

}  // namespace lockstep::nn
