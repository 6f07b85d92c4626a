// Operations without parameters: activations, and those that rearrange or pick elements. Shapes
// and axes are those of one example, and a negative axis counts from the end.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/graph/graph.hpp>
#include <lockstep/nn/math.hpp>
#include <lockstep/nn/sequence.hpp>
#include <lockstep/nn/spatial.hpp>

namespace lockstep::nn {

LOCKSTEP_API Value relu(Value x);
LOCKSTEP_API Value leaky_relu(Value x, float slope = 0.01F);
LOCKSTEP_API Value elu(Value x, float alpha = 1);
/// The exact form, with erf.
LOCKSTEP_API Value gelu(Value x);
/// The approximation with tanh, which GPT-2 uses.
LOCKSTEP_API Value gelu_tanh(Value x);
LOCKSTEP_API Value silu(Value x);
LOCKSTEP_API Value softplus(Value x);
LOCKSTEP_API Value log_sigmoid(Value x);
LOCKSTEP_API Value mish(Value x);
LOCKSTEP_API Value hardsigmoid(Value x);
LOCKSTEP_API Value hardswish(Value x);

/// In training, zeroes each element with the given probability and scales the others up. The name
/// keys the random numbers, so give each dropout its own.
LOCKSTEP_API Value dropout(std::string_view name, Value x, float probability);
/// In training, zeroes all of an example's `x` with the given probability, and else scales it up.
/// Apply it to a residual branch. The name is as for dropout.
LOCKSTEP_API Value stochastic_depth(std::string_view name, Value x, float probability);

/// The same elements, in PyTorch's order, under another shape. One size may be -1, which stands for
/// what is left.
LOCKSTEP_API Value reshape(Value x, const Shape& shape);
LOCKSTEP_API Value reshape(Value x, std::initializer_list<std::int64_t> sizes);
/// All of an example's elements in one dimension.
LOCKSTEP_API Value flatten(Value x);
/// Inserts or removes an axis of size 1.
LOCKSTEP_API Value unsqueeze(Value x, int axis);
LOCKSTEP_API Value squeeze(Value x, int axis);
/// Broadcasts to a shape.
LOCKSTEP_API Value expand(Value x, const Shape& shape);
/// Gives each example its own copy of a value that all share, such as a parameter.
LOCKSTEP_API Value expand_batch(Value x);

/// Swaps two axes.
LOCKSTEP_API Value transpose(Value x, int first, int second);
/// Axis `i` of the result is axis `axes[i]` of `x`.
LOCKSTEP_API Value permute(Value x, const std::vector<int>& axes);
/// Joins values that differ in no other axis.
LOCKSTEP_API Value concatenate(const std::vector<Value>& parts, int axis);
/// Joins values of one shape along a new axis.
LOCKSTEP_API Value stack(const std::vector<Value>& parts, int axis);
/// A part of one axis, or every `step`th element of that part.
LOCKSTEP_API Value slice(Value x, int axis, Range part, std::int64_t step = 1);
/// One index of an axis, which the result lacks. A negative index counts from the end.
LOCKSTEP_API Value select(Value x, int axis, std::int64_t index);
/// Cuts an axis into `count` equal parts.
LOCKSTEP_API std::vector<Value> chunk(Value x, std::int64_t count, int axis);
/// Cuts an axis into parts of these sizes.
LOCKSTEP_API std::vector<Value> split(Value x, const std::vector<std::int64_t>& sizes, int axis);
LOCKSTEP_API Value flip(Value x, int axis);
/// Moves the elements `shift` places up the axis. Those at its end come round to its start.
LOCKSTEP_API Value roll(Value x, std::int64_t shift, int axis);

/// What lies beyond the ends of an axis.
enum class PadMode : std::uint8_t {
  constant,
  /// The mirror image, without the element at the end.
  reflect,
  /// The element at the end.
  replicate,
  /// The other end, as on a periodic grid.
  circular,
};

/// Pads the last axes. As in PyTorch, `amounts` are {before, after} for the last axis, then for the
/// one before it, and so on. A negative amount crops. `value` is for PadMode::constant.
LOCKSTEP_API Value pad(Value x, const std::vector<std::int64_t>& amounts,
                       PadMode mode = PadMode::constant, float value = 0);

// Indices are i32. Those that are an input of the model are checked in every batch. A computed one
// that is out of range gives a NaN, or -1 among integers.

/// As torch.gather: the elements that `indices` name along the axis. The other axes broadcast.
LOCKSTEP_API Value gather(Value x, int axis, Value indices);
/// The slices that `indices` name. Their shape takes the place of the axis.
LOCKSTEP_API Value index_select(Value x, int axis, Value indices);
/// As torch.scatter_add: `x`, with each element of `source` added where `indices` say along the
/// axis. The indices broadcast to the source. The sums are taken in a fixed order.
LOCKSTEP_API Value scatter_add(Value x, int axis, Value indices, Value source);
/// `x`, with slice `i` of `source` added to its slice `indices[i]`, as for the edges of a graph.
LOCKSTEP_API Value index_add(Value x, int axis, Value indices, Value source);
/// Floats, in a new last axis of `classes`. A label below 0 gives zeros.
LOCKSTEP_API Value one_hot(Value labels, std::int64_t classes);

}  // namespace lockstep::nn
