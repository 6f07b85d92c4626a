// The operations that rearrange elements: reshaping, permuting, joining, cutting and padding.
#include <algorithm>
#include <numeric>

#include <fmt/ranges.h>

#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "graph/map.hpp"
#include "graph/rearrange.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

class Concat final : public Builtin<kernels::Concat> {
 public:
  using Builtin::Builtin;

  std::string describe() const override {
    return fmt::format("concatenate (along axis {})", spec().axis);
  }
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    std::int64_t size = 0;
    for (const ValueType& part : inputs) size += part.shape[spec().axis];
    return {inputs[0].with(inputs[0].shape.with(spec().axis, size))};
  }
  void backward(Backward& pass) const override {
    std::vector<std::int64_t> sizes;
    for (const Value part : pass.inputs) sizes.push_back(part.shape()[spec().axis]);
    pass.input_gradients = split(pass.output_gradients[0], sizes, spec().axis);
  }
};

/// Unlike a slice for each part, it has one backward pass for all. That keeps the cost of a
/// recurrent layer linear in its steps.
class Split final : public Builtin<kernels::Split> {
 public:
  Split(int axis, std::vector<std::int64_t> sizes) : Builtin({axis}), sizes_(std::move(sizes)) {}

  std::string describe() const override {
    return fmt::format("split (axis {} into {})", spec().axis, fmt::join(sizes_, ", "));
  }
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    std::vector<ValueType> parts;
    for (const std::int64_t size : sizes_) {
      parts.push_back(inputs[0].with(inputs[0].shape.with(spec().axis, size)));
    }
    return parts;
  }
  void backward(Backward& pass) const override {
    std::vector<Value> parts = pass.output_gradients;
    for (std::size_t index = 0; index < parts.size(); ++index) {
      if (!parts[index]) parts[index] = zeros(pass.inputs[0].graph(), pass.outputs[index].type());
    }
    pass.input_gradients[0] = concatenate(parts, spec().axis);
  }

 private:
  std::vector<std::int64_t> sizes_;
};

Shape with_new_axis(const Shape& shape, int axis) {
  Shape result = shape.slice(0, axis).append(1);
  for (const std::int64_t size : shape.slice(axis, shape.rank())) result = result.append(size);
  return result;
}

/// The elements at `index_of(0)`, `index_of(1)` and so on along an axis.
template <class IndexOf>
Value pick(Value x, int axis, std::int64_t count, IndexOf index_of) {
  std::vector<std::int64_t> indices(count);
  for (std::int64_t at = 0; at < count; ++at) indices[at] = index_of(at);
  return index_select(x, axis, constant(x.graph(), Tensor({count}, indices)));
}

Value pad_axis(Value x, int axis, std::int64_t before, std::int64_t after, PadMode mode,
               float value) {
  const Shape given = x.shape();
  const Range rest{std::max<std::int64_t>(-before, 0),
                   given[axis] + std::min<std::int64_t>(after, 0)};
  before = std::max<std::int64_t>(before, 0);
  after = std::max<std::int64_t>(after, 0);
  const std::int64_t size = rest.end - rest.begin;
  const std::int64_t most = mode == PadMode::reflect ? size - 1 : size;
  if (size < 1 ||
      ((mode == PadMode::reflect || mode == PadMode::circular) && std::max(before, after) > most)) {
    reject("pad: axis {} of {} is too short for this padding{}", axis + given.rank(),
           to_string(given), origins_of({x}));
  }
  x = slice(x, axis, rest);
  if (before + after == 0) return x;

  if (mode == PadMode::constant) {
    const Value filler = cast(full(x.graph(), {}, value), x.type().dtype);
    const auto border = [&](std::int64_t width) {
      return broadcast_to(filler, x.type().with(x.shape().with(axis, width)));
    };
    std::vector parts{x};
    if (before > 0) parts.insert(parts.begin(), border(before));
    if (after > 0) parts.push_back(border(after));
    return concatenate(parts, axis);
  }
  return pick(x, axis, x.shape().with(axis, before + size + after)[axis], [&](std::int64_t at) {
    const std::int64_t index = at - before;
    if (mode == PadMode::replicate) return std::clamp<std::int64_t>(index, 0, size - 1);
    if (mode == PadMode::circular) return (index + size) % size;
    return index < size ? std::abs(index) : 2 * (size - 1) - index;
  });
}

}  // namespace

Value reshape(Value x, const Shape& shape) {
  if (x.shape().elements() != shape.elements()) {
    reject("reshape: {} and {} hold different numbers of elements{}", to_string(x.shape()),
           to_string(shape), origins_of({x}));
  }
  return view_as(x, shape);
}

Value reshape(Value x, std::initializer_list<std::int64_t> sizes) {
  std::vector<std::int64_t> dims = sizes;
  if (const auto open = std::ranges::find(dims, -1); open != dims.end()) {
    *open = 1;
    const std::int64_t known = std::ranges::min(dims) > 0 ? Shape(dims).elements() : 0;
    if (known == 0 || x.shape().elements() % known != 0) {
      reject("reshape: no size in place of -1 makes [{}] of {}{}", fmt::join(sizes, ", "),
             to_string(x.shape()), origins_of({x}));
    }
    *open = x.shape().elements() / known;
  }
  return reshape(x, Shape(dims));
}

Value flatten(Value x) {
  return view_as(x, {x.shape().elements()});
}

Value unsqueeze(Value x, int axis) {
  const int rank = x.shape().rank();
  if (axis < -rank - 1 || axis > rank) {
    reject("unsqueeze: {} has no place {} for an axis{}", to_string(x.shape()), axis,
           origins_of({x}));
  }
  return view_as(x, with_new_axis(x.shape(), axis < 0 ? axis + rank + 1 : axis));
}

Value squeeze(Value x, int axis) {
  const Shape shape = x.shape();
  const int index = axis_of("squeeze", x, axis);
  if (shape[index] != 1) {
    reject("squeeze: axis {} of {} is not of size 1{}", index, to_string(shape), origins_of({x}));
  }
  return view_as(x, spliced(shape, index, {}));
}

Value expand(Value x, const Shape& shape) {
  require_numbers("expand", x);
  if (broadcast_shapes(x.shape(), shape) != shape || shape.elements() == 0) {
    reject("expand: {} does not broadcast to {}{}", to_string(x.shape()), to_string(shape),
           origins_of({x}));
  }
  return broadcast(x, shape, x.type().per_example);
}

Value expand_batch(Value x) {
  require_numbers("expand_batch", x);
  return broadcast(x, x.shape(), true);
}

Value transpose(Value x, int first, int second) {
  std::vector<int> axes = first_axes(x.shape().rank());
  std::swap(axes[axis_of("transpose", x, first)], axes[axis_of("transpose", x, second)]);
  return permute(x, axes);
}

Value permute(Value x, const std::vector<int>& axes) {
  require_numbers("permute", x);
  std::vector<int> order = axes;
  for (int& axis : order) axis = axis_of("permute", x, axis);
  if (!std::ranges::is_permutation(order, first_axes(x.shape().rank()))) {
    reject("permute: {{{}}} does not name each axis of {} once{}", fmt::join(axes, ", "),
           to_string(x.shape()), origins_of({x}));
  }
  return permuted(x, order);
}

Value concatenate(const std::vector<Value>& parts, int axis) {
  if (parts.empty()) reject("concatenate: there is nothing to join");
  const Shape first = parts[0].shape();
  const int index = axis_of("concatenate", parts[0], axis);
  ValueType all = parts[0].type();
  for (const Value part : parts) {
    require_numbers("concatenate", part);
    const ValueType type = part.type();
    if (type.shape.rank() != first.rank() || type.shape.with(index, 1) != first.with(index, 1)) {
      reject("concatenate: the shapes {} and {} differ in more than axis {}{}", to_string(first),
             to_string(type.shape), index, origins_of({parts[0], part}));
    }
    // f32 comes after i32, and that after u8.
    all.dtype = std::max(all.dtype, type.dtype);
    all.per_example |= type.per_example;
    if (type.layout == Layout::image) all.layout = Layout::image;
  }
  if (parts.size() == 1) return parts[0];

  const bool is_image = all.layout == Layout::image;
  std::vector<Value> inputs = parts;
  for (Value& part : inputs) {
    part = broadcast(cast(part, all.dtype), part.shape(), all.per_example);
    if (is_image) part = channels_last(part);
  }
  const int place = is_image ? (index + first.rank() - 1) % first.rank() : index;
  const Value joined = record<Concat>(kernels::Concat{place - first.rank()}, inputs);
  return is_image ? channels_first(joined) : joined;
}

Value stack(const std::vector<Value>& parts, int axis) {
  std::vector<Value> raised;
  for (const Value part : parts) {
    if (part.shape() != parts[0].shape()) {
      reject("stack: the shapes {} and {} differ{}", to_string(parts[0].shape()),
             to_string(part.shape()), origins_of({parts[0], part}));
    }
    raised.push_back(unsqueeze(part, axis));
  }
  return concatenate(raised, axis);
}

Value slice(Value x, int axis, Range part, std::int64_t step) {
  require_numbers("slice", x);
  axis = axis_of("slice", x, axis);
  if (part.begin < 0 || part.end <= part.begin || part.end > x.shape()[axis]) {
    reject("slice: axis {} of {} has no part from {} to {}{}", axis, to_string(x.shape()),
           part.begin, part.end, origins_of({x}));
  }
  if (step < 1) reject("slice: expected a step of 1 or more, found {}", step);
  if (step > 1) {
    return pick(x, axis, (part.size() - 1) / step + 1,
                [&](std::int64_t at) { return part.begin + at * step; });
  }
  if (part.size() == x.shape()[axis]) return x;
  return along(x, axis, [&](Value plain, int index) {
    const ValueType type = plain.type();
    const int from_end = index - type.shape.rank();
    return apply(
        {fmt::format("slice ({} to {} of axis {})", part.begin, part.end, from_end),
         kernels::Slice{from_end, part.begin}, kernels::SliceBackward{from_end, part.begin},
         type.with(type.shape.with(index, part.size()))},
        plain);
  });
}

Value select(Value x, int axis, std::int64_t index) {
  const std::int64_t size = x.shape()[axis_of("select", x, axis)];
  if (index < -size || index >= size) {
    reject("select: axis {} of {} has no index {}{}", axis, to_string(x.shape()), index,
           origins_of({x}));
  }
  index = (index + size) % size;
  return squeeze(slice(x, axis, {index, index + 1}), axis);
}

std::vector<Value> chunk(Value x, std::int64_t count, int axis) {
  const std::int64_t size = x.shape()[axis_of("chunk", x, axis)];
  if (count < 1 || size % count != 0) {
    reject("chunk: axis {} of {} does not divide into {} equal parts{}", axis, to_string(x.shape()),
           count, origins_of({x}));
  }
  return split(x, std::vector(count, size / count), axis);
}

std::vector<Value> split(Value x, const std::vector<std::int64_t>& sizes, int axis) {
  require_numbers("split", x);
  const int rank = x.shape().rank();
  const int index = axis_of("split", x, axis);
  const std::int64_t whole = x.shape()[index];
  if (std::ranges::any_of(sizes, [&](std::int64_t size) { return size < 1 || size > whole; }) ||
      std::reduce(sizes.begin(), sizes.end()) != whole) {
    reject("split: axis {} of {} does not consist of parts of {{{}}}{}", index,
           to_string(x.shape()), fmt::join(sizes, ", "), origins_of({x}));
  }
  if (sizes.size() == 1) return {x};
  if (x.type().layout == Layout::image) {
    std::vector<Value> parts = split(channels_last(x), sizes, index - 1);
    for (Value& part : parts) part = channels_first(part);
    return parts;
  }
  return x.graph().apply(std::make_shared<Split>(index - rank, sizes), {x});
}

Value flip(Value x, int axis) {
  const std::int64_t size = x.shape()[axis_of("flip", x, axis)];
  return pick(x, axis, size, [&](std::int64_t at) { return size - 1 - at; });
}

Value roll(Value x, std::int64_t shift, int axis) {
  const std::int64_t size = x.shape()[axis_of("roll", x, axis)];
  const std::int64_t moved = (shift % size + size) % size;
  if (moved == 0) return x;
  const std::vector<Value> parts = split(x, {size - moved, moved}, axis);
  return concatenate({parts[1], parts[0]}, axis);
}

Value pad(Value x, const std::vector<std::int64_t>& amounts, PadMode mode, float value) {
  require_numbers("pad", x);
  const auto is_huge = [](std::int64_t amount) { return amount < INT32_MIN || amount > INT32_MAX; };
  if (amounts.size() % 2 != 0 || std::ssize(amounts) / 2 > x.shape().rank() ||
      std::ranges::any_of(amounts, is_huge)) {
    reject("pad: {{{}}} is not a pair of amounts for each of the last axes of {}{}",
           fmt::join(amounts, ", "), to_string(x.shape()), origins_of({x}));
  }
  for (std::size_t first = 0; first < amounts.size(); first += 2) {
    const int axis = -1 - static_cast<int>(first / 2);
    x = pad_axis(x, axis, amounts[first], amounts[first + 1], mode, value);
  }
  return x;
}

}  // namespace lockstep::nn
