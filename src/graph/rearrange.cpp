#include "graph/rearrange.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include <fmt/ranges.h>

#include "graph/map.hpp"

namespace lockstep {
namespace {

Traits taking(const ValueType& input) {
  return {.layout = input.layout == Layout::image ? LayoutRule::image : LayoutRule::plain,
          .spatial_axes = input.shape.rank() - 1};
}

/// The same memory under another type.
class View final : public Intrinsic {
 public:
  static Value of(Value x, const ValueType& type) {
    return x.graph().apply(std::make_shared<View>(x.type(), type), {x})[0];
  }

  View(const ValueType& from, const ValueType& to) : from_(from), to_(to) {}

  std::string describe() const override {
    return (from_.layout == to_.layout ? "reshape to " : "view as ") + to_string(to_.shape);
  }
  Traits traits() const override {
    Traits traits = taking(from_);
    traits.view = true;
    return traits;
  }
  std::vector<ValueType> outputs(std::span<const ValueType>) const override { return {to_}; }
  void backward(Backward& pass) const override {
    pass.input_gradients[0] = of(pass.output_gradients[0], from_);
  }

 private:
  ValueType from_;
  ValueType to_;
};

/// Copies the elements into another order, for a permutation or for another layout.
class Reorder final : public Builtin<kernels::Permute> {
 public:
  static Value of(Value x, const kernels::Permute& spec, const ValueType& type) {
    std::vector<int> moved = spec.axes;
    std::erase_if(moved, [&](int axis) { return spec.shape[axis] == 1; });
    if (std::ranges::is_sorted(moved)) return View::of(x, type);
    return x.graph().apply(std::make_shared<Reorder>(spec, x.type(), type), {x})[0];
  }

  Reorder(const kernels::Permute& spec, const ValueType& from, const ValueType& to)
      : Builtin(spec), from_(from), to_(to) {}

  std::string describe() const override {
    if (from_.layout != to_.layout) return "relayout";
    return fmt::format("permute (axes {})", fmt::join(spec().axes, ", "));
  }
  Traits traits() const override { return taking(from_); }
  std::vector<ValueType> outputs(std::span<const ValueType>) const override { return {to_}; }
  void backward(Backward& pass) const override {
    const Value dy = pass.output_gradients[0];
    // Differentiation brings every gradient into its value's layout.
    if (from_.layout != to_.layout) {
      pass.input_gradients[0] = dy;
      return;
    }
    std::vector<int> back(spec().axes.size());
    for (int index = 0; const int axis : spec().axes) back[axis] = index++;
    pass.input_gradients[0] = permuted(dy, back);
  }

 private:
  ValueType from_;
  ValueType to_;
};

/// Sums over neighbouring axes of a plain value, which may begin with the batch.
class Sum final : public Builtin<kernels::SumAxis> {
 public:
  Sum(const kernels::SumAxis& spec, std::string name, const ValueType& result)
      : Builtin(spec), name_(std::move(name)), result_(result) {}

  std::string describe() const override {
    return fmt::format("{} (to {}, times {})", name_, to_string(result_.shape), spec().scale);
  }
  std::vector<ValueType> outputs(std::span<const ValueType>) const override { return {result_}; }
  void backward(Backward& pass) const override {
    pass.input_gradients[0] =
        broadcast_to(pass.output_gradients[0], pass.inputs[0].type(), spec().scale);
  }

 private:
  std::string name_;
  ValueType result_;
};

/// The axes 0 to `rank - 1`, beginning with `first` and coming round.
std::vector<int> rotated_axes(int rank, int first) {
  std::vector<int> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::rotate(axes, axes.begin() + first);
  return axes;
}

Shape permuted_shape(const Shape& shape, const std::vector<int>& axes) {
  Shape result;
  for (const int axis : axes) result = result.append(shape[axis]);
  return result;
}

Shape with_channels_last(const Shape& shape) {
  return shape.slice(1, shape.rank()).append(shape[0]);
}

}  // namespace

Shape with_rank(Shape shape, int rank) {
  while (shape.rank() < rank) shape = shape.prepend(1);
  return shape;
}

Value view_as(Value x, const Shape& shape) {
  if (x.shape() == shape) return x;
  x = in_layout(x, Layout::plain);
  return View::of(x, x.type().with(shape));
}

Value permuted(Value x, const std::vector<int>& axes) {
  if (std::ranges::is_sorted(axes)) return x;
  const ValueType type = x.type();
  const int rank = type.shape.rank();
  if (type.layout == Layout::image) {
    std::vector<int> in_memory = axes;
    for (int& axis : in_memory) axis = (axis + rank - 1) % rank;
    return permuted(channels_last(x), in_memory);
  }
  // A convolution is likely to follow, which wants the elements as they lie.
  if (type.per_example && rank >= 3 && axes == rotated_axes(rank, rank - 1)) {
    return channels_first(x);
  }
  return Reorder::of(x, {type.shape, axes}, type.with(permuted_shape(type.shape, axes)));
}

Value in_layout(Value value, Layout layout) {
  ValueType type = value.type();
  if (type.layout == layout) return value;
  Graph& graph = value.graph();
  std::vector<ValueId>& in_other_layout = GraphInternals::program_of(graph).in_other_layout;
  const ValueId id = GraphInternals::id_of(graph, value);
  if (in_other_layout[id] == no_value) {
    const int rank = type.shape.rank();
    const kernels::Permute spec =
        layout == Layout::image
            ? kernels::Permute{type.shape, rotated_axes(rank, 1)}
            : kernels::Permute{with_channels_last(type.shape), rotated_axes(rank, rank - 1)};
    type.layout = layout;
    const ValueId other = GraphInternals::id_of(graph, Reorder::of(value, spec, type));
    in_other_layout[id] = other;
    in_other_layout[other] = id;
  }
  return GraphInternals::value(graph, in_other_layout[id]);
}

Value channels_last(Value image) {
  return View::of(in_layout(image, Layout::image),
                  {image.type().dtype, with_channels_last(image.shape())});
}

Value channels_first(Value x) {
  const Shape shape = x.shape().slice(0, x.shape().rank() - 1).prepend(x.shape()[-1]);
  return View::of(in_layout(x, Layout::plain), {x.type().dtype, shape, true, Layout::image});
}

Value sum_to(Value x, const Shape& shape, bool per_example, const std::string& name, float scale) {
  const int rank = x.shape().rank();
  const Shape target = with_rank(shape, rank);
  if (x.type().layout == Layout::image && (target != x.shape() || !per_example)) {
    const Value sums =
        sum_to(channels_last(x), with_channels_last(target), per_example, name, scale);
    return view_as(
        per_example ? channels_first(sums) : permuted(sums, rotated_axes(rank, rank - 1)), shape);
  }

  // Each run of summed axes takes one kernel, from the innermost run out.
  for (int end = rank; end >= 0; --end) {
    ValueType result = x.type();
    const std::int64_t inner = result.shape.slice(end, rank).elements();
    for (; end > 0 && target[end - 1] == 1; --end) result.shape = result.shape.with(end - 1, 1);
    if (end == 0) result.per_example &= per_example;
    if (result == x.type()) continue;
    const kernels::SumAxis spec{inner, std::exchange(scale, 1)};
    x = x.graph().apply(std::make_shared<Sum>(spec, name, result), {x})[0];
  }
  return view_as(broadcast_to(x, x.type(), scale), shape);
}

}  // namespace lockstep
