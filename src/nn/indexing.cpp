// The operations that pick or add up elements by their indices, and the values that depend on no
// input. Gather and scatter-add are each other's backward pass.
#include <algorithm>
#include <limits>
#include <numeric>

#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "graph/map.hpp"
#include "graph/rearrange.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

/// A Gather or a ScatterAdd of values with three axes. The table is the one that the indices point
/// into: a Gather's input, and a ScatterAdd's output.
class Indexed final : public Native {
 public:
  enum class Kind : std::uint8_t { gather, scatter_add };

  static Value record(Kind kind, std::string name, Value x, Value indices,
                      const ValueType& result) {
    return x.graph().apply(std::make_shared<Indexed>(kind, std::move(name), result),
                           {x, indices})[0];
  }

  Indexed(Kind kind, std::string name, const ValueType& result)
      : kind_(kind), name_(std::move(name)), result_(result) {}

  std::string describe() const override {
    return fmt::format("{} (to {})", name_, to_string(result_.shape));
  }
  std::vector<ValueType> outputs(std::span<const ValueType>) const override { return {result_}; }
  void backward(Backward& pass) const override {
    pass.input_gradients[0] =
        record(kind_ == Kind::gather ? Kind::scatter_add : Kind::gather, name_ + " backward",
               pass.output_gradients[0], pass.inputs[1], pass.inputs[0].type());
  }

  kernels::Spec kernel_spec() const override {
    return kind_ == Kind::gather ? kernels::Spec(kernels::Gather{}) : kernels::ScatterAdd{};
  }
  /// The batch joins the outer axis if each example has a table, and else the axis of the indices.
  std::unique_ptr<Kernel> prepare(Device& device, const Operands& operands) const override {
    Operands folded = operands;
    const TensorType& table = kind_ == Kind::gather ? operands.inputs[0] : operands.outputs[0];
    const int axis = table.shape.rank() == 4 ? 0 : 1;
    for (TensorType* type :
         {&folded.inputs.front(), &folded.inputs.back(), &folded.outputs.front()}) {
      if (type->shape.rank() == 3) continue;
      type->shape = type->shape.slice(1, 4).with(axis, type->shape[0] * type->shape[axis + 1]);
    }
    return Native::prepare(device, folded);
  }

 private:
  Kind kind_;
  std::string name_;
  ValueType result_;
};

/// A shape as [outer, n, inner] around one axis.
Shape around(const Shape& shape, int axis) {
  return {shape.slice(0, axis).elements(), shape[axis],
          shape.slice(axis + 1, shape.rank()).elements()};
}

void require_indices(std::string_view who, Value indices, std::int64_t count) {
  if (indices.type().dtype != DType::i32) {
    reject("{}: expected indices (i32), found {}{}", who, to_string(indices.type()),
           origins_of({indices}));
  }
  indices.graph().limit(indices, {0, count});
}

/// The indices as a kernel takes them for `picked`, the shape of the elements that they name. They
/// have its rank, and broadcast to it.
Value kernel_indices(Value indices, const Shape& picked, int axis, bool table_per_example) {
  const Shape given = around(indices.shape(), axis);
  const bool per_example = indices.type().per_example;
  const bool shares_outer = given[0] == 1 && !(per_example && table_per_example);
  Shape shape = picked;
  for (int other = 0; other < shape.rank(); ++other) {
    if (other < axis ? shares_outer : other > axis && given[2] == 1) shape = shape.with(other, 1);
  }
  indices = broadcast(indices, shape, per_example || (table_per_example && !shares_outer));
  return view_as(indices, around(shape, axis));
}

/// The indices have the rank of `picked`, and broadcast to it. `x` is as large but for the axis.
Value gather_plain(std::string name, Value x, int axis, Value indices, const Shape& picked) {
  const Shape table = around(x.shape(), axis);
  // All examples can look into one table only if nothing comes before its axis.
  if (indices.type().per_example && table[0] > 1) x = broadcast(x, x.shape(), true);
  indices = kernel_indices(indices, picked, axis, x.type().per_example);
  const ValueType result{x.type().dtype, around(picked, axis),
                         x.type().per_example || indices.type().per_example};
  return view_as(
      Indexed::record(Indexed::Kind::gather, std::move(name), view_as(x, table), indices, result),
      picked);
}

Value scatter_add_plain(std::string name, Value x, int axis, Value indices, Value source) {
  const bool per_example = source.type().per_example || indices.type().per_example;
  const Shape shape = source.shape();
  source = view_as(broadcast(cast(source, DType::f32), shape, per_example), around(shape, axis));
  const Value sums = Indexed::record(Indexed::Kind::scatter_add, std::move(name), source,
                                     kernel_indices(indices, shape, axis, per_example),
                                     {DType::f32, around(x.shape(), axis), per_example});
  return x + view_as(sums, x.shape());
}

/// A list of indices, as a value of this rank whose other axes are 1.
Value on_axis(Value indices, int axis, int rank) {
  return view_as(indices, with_rank({}, rank).with(axis, indices.shape().elements()));
}

class Constant final : public Builtin<kernels::Constant> {
 public:
  using Builtin::Builtin;

  std::string describe() const override {
    return fmt::format("constant ({:x})", hash_bytes(spec().values->bytes()));
  }
  std::vector<ValueType> outputs(std::span<const ValueType>) const override {
    return {{spec().values->dtype(), spec().values->shape(), false}};
  }
};

}  // namespace

Value gather(Value x, int axis, Value indices) {
  require_numbers("gather", x);
  axis = axis_of("gather", x, axis);
  const Shape table = x.shape();
  require_indices("gather", indices, table[axis]);
  const auto picked = indices.shape().rank() == table.rank()
                          ? broadcast_shapes(table.with(axis, 1), indices.shape())
                          : std::nullopt;
  if (!picked) {
    reject("gather: {} and the indices {} must have as many axes, and fit in all but axis {}{}",
           to_string(table), to_string(indices.shape()), axis, origins_of({x, indices}));
  }
  x = broadcast(x, picked->with(axis, table[axis]), x.type().per_example);
  return gather_plain("gather", x, axis, indices, *picked);
}

Value look_up(std::string_view name, Value x, int axis, Value indices) {
  const Value picked = along(x, axis, [&](Value plain, int index) {
    return gather_plain(std::string(name), plain, index, on_axis(indices, index, x.shape().rank()),
                        plain.shape().with(index, indices.shape().elements()));
  });
  return view_as(picked, spliced(x.shape(), axis, indices.shape()));
}

Value index_select(Value x, int axis, Value indices) {
  require_numbers("index_select", x);
  axis = axis_of("index_select", x, axis);
  require_indices("index_select", indices, x.shape()[axis]);
  return look_up("index_select", x, axis, indices);
}

Value scatter_add(Value x, int axis, Value indices, Value source) {
  require_numbers("scatter_add", source);
  axis = axis_of("scatter_add", x, axis);
  const Shape shape = source.shape();
  require_indices("scatter_add", indices, x.shape()[axis]);
  if (shape.rank() != x.shape().rank() || shape.with(axis, 1) != x.shape().with(axis, 1)) {
    reject("scatter_add: {} and the source {} differ in more than axis {}{}", to_string(x.shape()),
           to_string(shape), axis, origins_of({x, source}));
  }
  if (indices.shape().rank() != shape.rank() || broadcast_shapes(indices.shape(), shape) != shape) {
    reject("scatter_add: the indices {} must have the axes of the source {}, or sizes of 1{}",
           to_string(indices.shape()), to_string(shape), origins_of({indices, source}));
  }
  return scatter_add_plain("scatter_add", x, axis, indices, source);
}

Value index_add(Value x, int axis, Value indices, Value source) {
  require_numbers("index_add", source);
  axis = axis_of("index_add", x, axis);
  require_indices("index_add", indices, x.shape()[axis]);
  const Shape expected = spliced(x.shape(), axis, indices.shape());
  if (source.shape() != expected) {
    reject("index_add: {} and the indices {} need a source of {}, not {}{}", to_string(x.shape()),
           to_string(indices.shape()), to_string(expected), to_string(source.shape()),
           origins_of({x, source}));
  }
  return scatter_add_plain("index_add", x, axis, on_axis(indices, axis, x.shape().rank()),
                           view_as(source, x.shape().with(axis, indices.shape().elements())));
}

Value one_hot(Value labels, std::int64_t classes) {
  if (labels.type().dtype != DType::i32) {
    reject("one_hot: expected labels (i32), found {}{}", to_string(labels.type()),
           origins_of({labels}));
  }
  labels.graph().limit(labels, {std::numeric_limits<std::int32_t>::min(), classes});
  const Value label = unsqueeze(labels, -1);
  return where(label < classes, label == arange(labels.graph(), classes), NAN);
}

Value constant(Graph& graph, const Tensor& values) {
  if (values.shape().elements() == 0) reject("constant: {} is empty", to_string(values.shape()));
  const DType dtype = is_floating(values.dtype())   ? DType::f32
                      : values.dtype() == DType::u8 ? DType::u8
                                                    : DType::i32;
  const kernels::Constant spec{std::make_shared<const Tensor>(values.to(dtype))};
  return graph.apply(std::make_shared<Constant>(spec), {})[0];
}

Value full(Graph& graph, const Shape& shape, const Term& number) {
  if (!number.is_number) return expand(number.value, shape);
  const Tensor one({}, std::vector{number.number});
  return expand(constant(graph, number.is_integer ? one.to(DType::i32) : one), shape);
}

Value arange(Graph& graph, std::int64_t count) {
  if (count < 1 || count > std::numeric_limits<std::int32_t>::max()) {
    reject("arange: expected a count from 1 to 2^31 - 1, found {}", count);
  }
  Tensor values(DType::i32, {count});
  const auto numbers = values.values<std::int32_t>();
  std::iota(numbers.begin(), numbers.end(), 0);
  return constant(graph, values);
}

}  // namespace lockstep::nn
