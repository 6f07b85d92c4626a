#include "nn/rules.hpp"

#include <algorithm>
#include <numeric>

#include "core/fail.hpp"
#include "graph/rearrange.hpp"

namespace lockstep::nn {
namespace {

class LinearMapOp final : public Builtin<kernels::Spec> {
 public:
  explicit LinearMapOp(const LinearMap& map) : Builtin(map.forward), map_(map) {}

  std::string describe() const override { return map_.name; }
  Traits traits() const override { return map_.traits; }
  std::vector<ValueType> outputs(std::span<const ValueType>) const override {
    return {map_.output};
  }
  void backward(Backward& pass) const override {
    pass.input_gradients = call({map_.name + " backward",
                                 map_.backward,
                                 pass.output_gradients,
                                 {pass.inputs[0].type()},
                                 map_.traits});
  }

 private:
  LinearMap map_;
};

}  // namespace

Value apply(const LinearMap& map, Value x) {
  return record<LinearMapOp>(map, {x});
}

void require_floats(std::string_view who, const ValueType& x, int rank) {
  if (x.dtype != DType::f32) reject("{}: expected f32, found {}", who, to_string(x));
  if (x.shape.rank() < rank) {
    reject("{}: expected {} or more dimensions, found {}", who, rank, to_string(x.shape));
  }
}

void require_operand(std::string_view who, std::string_view what, Value operand, const Shape& shape,
                     Value x) {
  if (!operand || (operand.type().dtype == DType::f32 && operand.shape() == shape)) return;
  reject("{}: an input of {} needs a {} of f32 {}, found {}{}", who, to_string(x.shape()), what,
         to_string(shape), to_string(operand.type()), origins_of({x, operand}));
}

void require_numbers(std::string_view who, Value x) {
  const DType dtype = x.type().dtype;
  if (dtype == DType::f32 || dtype == DType::i32 || dtype == DType::u8) return;
  if (x.type() == tally_type()) {
    reject(
        "{}: a loss or a metric is a sum over the batch, and takes no arithmetic.\n"
        "Compute the scores of each example and pass them to nn::tally, or give Graph::minimize "
        "each loss with its weight.",
        who);
  }
  reject("{}: expected f32, i32 or booleans (u8), found {}{}", who, to_string(x.type()),
         origins_of({x}));
}

bool are_shared(const std::vector<Value>& values) {
  return std::ranges::none_of(values, [](Value x) { return x && x.type().per_example; });
}

int axis_of(std::string_view who, Value x, int axis) {
  const int rank = x.shape().rank();
  if (axis < -rank || axis >= rank) {
    reject("{}: the shape {} has no axis {}. Shapes and axes leave out the batch.{}", who,
           to_string(x.shape()), axis, origins_of({x}));
  }
  return axis < 0 ? axis + rank : axis;
}

std::vector<int> first_axes(int count) {
  std::vector<int> axes(count);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Shape spliced(const Shape& shape, int axis, const Shape& inserted) {
  std::vector<std::int64_t> sizes(shape.begin(), shape.end());
  sizes.insert(sizes.erase(sizes.begin() + axis), inserted.begin(), inserted.end());
  return Shape(sizes);
}

Value along(Value x, int axis, const std::function<Value(Value, int)>& body) {
  if (x.type().layout == Layout::plain) return body(x, axis);
  const int rank = x.shape().rank();
  return channels_first(body(channels_last(x), (axis + rank - 1) % rank));
}

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  Shape shape = with_rank(a, b.rank());
  for (int axis = -1; axis >= -b.rank(); --axis) {
    if (shape[axis] == 1) shape = shape.with(axis, b[axis]);
    if (b[axis] != 1 && b[axis] != shape[axis]) return std::nullopt;
  }
  return shape;
}

Shape common_shape(std::string_view who, const std::vector<Value>& values) {
  Shape shape;
  for (const Value value : values) {
    const std::optional<Shape> both = broadcast_shapes(shape, value.shape());
    if (!both) {
      reject("{}: the shapes {} and {} do not fit each other{}", who, to_string(shape),
             to_string(value.shape()), origins_of(values));
    }
    shape = *both;
  }
  return shape;
}

Value broadcast(Value x, const Shape& shape, bool per_example) {
  return broadcast_to(x, {x.type().dtype, shape, per_example || x.type().per_example});
}

Value gradient_before_relu(const Backward& pass, bool relu) {
  const Value dy = pass.output_gradients[0];
  if (!relu) return dy;
  return record_map(dy.graph(), "relu backward", {dy, pass.outputs[0]}, dy.type(),
                    [](auto x) { return compute(kernels::Opcode::relu_backward, x[0], x[1]); });
}

}  // namespace lockstep::nn
