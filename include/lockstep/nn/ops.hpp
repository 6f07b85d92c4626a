// Operations without parameters. Shapes and axes are those of one example.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/graph/graph.hpp>

namespace lockstep::nn {

LOCKSTEP_API Value relu(Value x);
/// The exact form, with erf.
LOCKSTEP_API Value gelu(Value x);
/// The approximation with tanh, which GPT-2 uses.
LOCKSTEP_API Value gelu_tanh(Value x);
LOCKSTEP_API Value tanh(Value x);
LOCKSTEP_API Value sigmoid(Value x);
LOCKSTEP_API Value silu(Value x);

/// Element by element. Shapes broadcast as in PyTorch, and a parameter broadcasts over the batch.
LOCKSTEP_API Value add(Value a, Value b);
LOCKSTEP_API Value multiply(Value a, Value b);
LOCKSTEP_API Value scale(Value x, float factor);

/// [..., m, k] times [..., k, n]. The leading dimensions broadcast.
LOCKSTEP_API Value matmul(Value a, Value b);

/// Multi-head self-attention. Each row of `qkv` [tokens, 3 * width] holds a token's queries, keys
/// and values; the result is [tokens, width]. If causal, a token attends to no later one.
LOCKSTEP_API Value attention(Value qkv, std::int64_t heads, bool causal);

/// In training, zeroes each element with the given probability and scales the others up. The name
/// keys the random numbers, so give each dropout its own.
LOCKSTEP_API Value dropout(std::string_view name, Value x, float probability);

struct PoolOptions {
  /// A stride of 0 stands for the window's size.
  std::int64_t stride = 0;
  std::int64_t padding = 0;
};

/// The largest element of each square window of a [channels, height, width] image.
LOCKSTEP_API Value max_pool(Value x, std::int64_t size, const PoolOptions& options = {});

/// The mean of each window. Padding counts as zeros.
LOCKSTEP_API Value average_pool(Value x, std::int64_t size, const PoolOptions& options = {});

/// The mean of each channel of an image: [channels].
LOCKSTEP_API Value global_pool(Value x);

/// The mean along an axis, which the result lacks. A negative axis counts from the end.
LOCKSTEP_API Value mean(Value x, int axis);

/// Swaps two axes.
LOCKSTEP_API Value transpose(Value x, int first, int second);

/// Joins values that differ in no other axis.
LOCKSTEP_API Value concatenate(const std::vector<Value>& parts, int axis);

/// A part of one axis.
LOCKSTEP_API Value slice(Value x, int axis, Range part);

/// The same elements, in PyTorch's order, under another shape.
LOCKSTEP_API Value reshape(Value x, const Shape& shape);

/// All of an example's elements in one dimension.
LOCKSTEP_API Value flatten(Value x);

}  // namespace lockstep::nn
