// The operations that rearrange elements: reshape, transpose, concatenate and slice.
#include <algorithm>

#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

class Reshape final : public Intrinsic {
 public:
  explicit Reshape(const Shape& shape) : shape_(shape) {}

  std::string describe() const override { return "reshape to " + to_string(shape_); }
  Traits traits() const override { return {.view = true}; }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    if (inputs[0].shape.elements() != shape_.elements()) {
      reject("reshape: {} and {} hold different numbers of elements", to_string(inputs[0].shape),
             to_string(shape_));
    }
    return {inputs[0].with(shape_)};
  }

  void backward(Backward& pass) const override {
    pass.input_gradients[0] = reshape(pass.output_gradients[0], pass.inputs[0].shape());
  }

 private:
  Shape shape_;
};

class Concat final : public Builtin<kernels::Concat> {
 public:
  using Builtin::Builtin;

  std::string describe() const override {
    return fmt::format("concatenate (along axis {})", spec().axis);
  }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    const int axis = spec().axis;
    const Shape& first = inputs[0].shape;
    std::int64_t size = 0;
    for (const ValueType& part : inputs) {
      require_floats("concatenate", part);
      if (part.shape.rank() != first.rank() || part.shape.with(axis, 1) != first.with(axis, 1)) {
        reject("concatenate: the shapes {} and {} differ in more than axis {}", to_string(first),
               to_string(part.shape), axis + first.rank());
      }
      size += part.shape[axis];
    }
    return {inputs[0].with(first.with(axis, size))};
  }

  void backward(Backward& pass) const override {
    Range part;
    for (std::size_t index = 0; index < pass.inputs.size(); ++index) {
      part = {part.end, part.end + pass.inputs[index].shape()[spec().axis]};
      pass.input_gradients[index] = slice(pass.output_gradients[0], spec().axis, part);
    }
  }
};

/// The plain type of `x` with another shape.
ValueType plain(Value x, const Shape& shape) {
  return {DType::f32, shape, x.type().per_example};
}

}  // namespace

Value reshape(Value x, const Shape& shape) {
  return x.shape() == shape ? x : record<Reshape>(shape, {x});
}

Value flatten(Value x) {
  return reshape(x, {x.shape().elements()});
}

Value transpose(Value x, int first, int second) {
  const Shape shape = x.shape();
  const auto [low, high] =
      std::minmax({from_end("transpose", shape, first), from_end("transpose", shape, second)});
  if (low == high) return x;
  const kernels::Transpose swap{low, high};
  return apply({fmt::format("transpose (axes {} and {})", low, high), swap, swap,
                plain(x, shape.with(low, shape[high]).with(high, shape[low]))},
               x);
}

Value concatenate(const std::vector<Value>& parts, int axis) {
  if (parts.empty()) reject("concatenate: there is nothing to join");
  const bool per_example =
      std::ranges::any_of(parts, [](Value part) { return part.type().per_example; });
  std::vector<Value> inputs = parts;
  for (Value& part : inputs) part = broadcast(part, part.shape(), per_example);
  return record<Concat>(kernels::Concat{from_end("concatenate", parts[0].shape(), axis)}, inputs);
}

Value slice(Value x, int axis, Range part) {
  const Shape shape = x.shape();
  axis = from_end("slice", shape, axis);
  if (part.begin < 0 || part.end <= part.begin || part.end > shape[axis]) {
    reject("slice: axis {} of {} has no part from {} to {}", axis + shape.rank(), to_string(shape),
           part.begin, part.end);
  }
  if (part.size() == shape[axis]) return x;
  return apply({fmt::format("slice ({} to {} of axis {})", part.begin, part.end, axis),
                kernels::Slice{axis, part.begin}, kernels::SliceBackward{axis, part.begin},
                plain(x, shape.with(axis, part.size()))},
               x);
}

}  // namespace lockstep::nn
