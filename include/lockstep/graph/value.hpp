#pragma once

#include <cstdint>

#include <lockstep/core/api.hpp>
#include <lockstep/core/dtype.hpp>
#include <lockstep/core/shape.hpp>
#include <lockstep/device/kernel.hpp>

namespace lockstep {

class Graph;

/// The type of a value in the graph, which does not depend on the batch size.
struct ValueType {
  DType dtype = DType::f32;
  /// Without the batch dimension, so no operation can mix examples by mistake.
  Shape shape;
  /// Whether the value has a batch dimension. Parameters, buffers and sums over the batch have
  /// none.
  bool per_example = true;
  Layout layout = Layout::plain;

  /// This type with another shape.
  ValueType with(const Shape& other) const { return {dtype, other, per_example, layout}; }
  /// The type of the kernel's operand in a batch of `batch` examples.
  TensorType in_batch(std::int64_t batch) const {
    return {dtype, per_example ? shape.prepend(batch) : shape, layout};
  }
  bool operator==(const ValueType&) const = default;
};

/// Stands for a tensor while a graph is recorded. It holds no numbers, and is cheap to copy.
class LOCKSTEP_API Value {
 public:
  /// No value.
  Value() = default;

  explicit operator bool() const { return graph_ != nullptr; }
  /// Throws if this is no value.
  Graph& graph() const;
  ValueType type() const;
  /// The shape of one example, without the batch dimension.
  Shape shape() const { return type().shape; }

 private:
  friend struct GraphInternals;

  Value(Graph& graph, int id) : graph_(&graph), id_(id) {}

  Graph* graph_ = nullptr;
  int id_ = -1;
};

}  // namespace lockstep
