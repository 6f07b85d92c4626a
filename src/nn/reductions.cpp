// Sums, means, extremes and running sums along the axes of one example, and the softmax.
#include <algorithm>
#include <limits>

#include <fmt/ranges.h>

#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "graph/map.hpp"
#include "graph/rearrange.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

/// The axes of a reduction, and the shapes of its result.
struct Reduction {
  Reduction(std::string_view who, Value x, const Axes& given) : kept(x.shape()) {
    require_numbers(who, x);
    for (const int axis : given.list) axes.push_back(axis_of(who, x, axis));
    std::ranges::sort(axes);
    if (axes.empty() || std::ranges::adjacent_find(axes) != axes.end()) {
      reject("{}: expected one or more different axes of {}, found {{{}}}{}", who,
             to_string(x.shape()), fmt::join(given.list, ", "), origins_of({x}));
    }
    for (int axis = 0; axis < kept.rank(); ++axis) {
      if (std::ranges::binary_search(axes, axis)) {
        count *= kept[axis];
        kept = kept.with(axis, 1);
      } else {
        dropped = dropped.append(kept[axis]);
      }
    }
  }

  Value shaped(Value result, bool keep) const { return view_as(result, keep ? kept : dropped); }

  /// In order, and counted from the start.
  std::vector<int> axes;
  Shape kept;
  Shape dropped;
  /// How many elements each result stands for.
  std::int64_t count = 1;
};

/// Reductions count booleans as integers.
Value as_numbers(Value x) {
  return x.type().dtype == DType::u8 ? cast(x, DType::i32) : x;
}

/// Takes [outer, n, inner], and gives the largest elements and their indices as [outer, 1, inner].
class MaxAxis final : public Builtin<kernels::MaxAxis> {
 public:
  using Builtin::Builtin;

  std::string describe() const override { return "max"; }
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    const ValueType largest = inputs[0].with(inputs[0].shape.with(1, 1));
    return {largest, {DType::i32, largest.shape, largest.per_example}};
  }
  void backward(Backward& pass) const override {
    const Value ties = cast(pass.inputs[0] == pass.outputs[0], DType::f32);
    pass.input_gradients[0] = ties * (pass.output_gradients[0] / sum(ties, 1, keepdim));
  }
};

/// The largest elements (output 0) or their indices (output 1).
Value largest(std::string_view who, Value x, const Axes& axes, bool keep, std::size_t output) {
  const Reduction reduction(who, x, axes);
  if (reduction.count > std::numeric_limits<std::int32_t>::max()) {
    reject("{}: {} elements are more than an i32 can index", who, reduction.count);
  }
  // The reduced axes move up to the last of them, so that they lie together.
  const int end = reduction.axes.back() + 1;
  std::vector<int> order = first_axes(x.shape().rank());
  std::stable_partition(order.begin(), order.begin() + end, [&](int axis) {
    return !std::ranges::binary_search(reduction.axes, axis);
  });
  const std::int64_t inner = x.shape().slice(end, x.shape().rank()).elements();
  const Value rows = reshape(permuted(as_numbers(x), order), {-1, reduction.count, inner});
  const auto results = x.graph().apply(std::make_shared<MaxAxis>(kernels::MaxAxis{inner}), {rows});
  return reduction.shaped(results[output], keep);
}

/// Reverses the order of numbers. Unlike negation, this holds for the lowest integer too.
Value mirrored(Value x) {
  return x.type().dtype == DType::f32 ? -x : -1 - x;
}

class CumulativeSum final : public Builtin<kernels::CumulativeSum> {
 public:
  using Builtin::Builtin;

  std::string describe() const override {
    return fmt::format("cumsum{} (of {} by {})", spec().reverse ? " backward" : "", spec().n,
                       spec().inner);
  }
  Traits traits() const override { return {.overwrites = {0}}; }
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0]};
  }
  void backward(Backward& pass) const override {
    const kernels::CumulativeSum reversed{spec().n, spec().inner, !spec().reverse};
    pass.input_gradients[0] = record<CumulativeSum>(reversed, pass.output_gradients);
  }
};

/// What to subtract from `x` so that no exponential overflows. It cancels, so it has no gradient.
Value shift_of(std::string_view who, Value x, const Axes& axes) {
  return largest(who, detach(x), axes, keepdim, 0);
}

}  // namespace

Value sum(Value x, const Axes& axes, bool keep) {
  const Reduction reduction("sum", x, axes);
  return reduction.shaped(sum_to(as_numbers(x), reduction.kept, x.type().per_example, "sum"), keep);
}

Value mean(Value x, const Axes& axes, bool keep) {
  const Reduction reduction("mean", x, axes);
  const float share = 1 / static_cast<float>(reduction.count);
  return reduction.shaped(
      sum_to(cast(x, DType::f32), reduction.kept, x.type().per_example, "mean", share), keep);
}

Value sum(Value x) {
  return x.shape().rank() == 0 ? as_numbers(x) : sum(x, first_axes(x.shape().rank()));
}

Value mean(Value x) {
  return x.shape().rank() == 0 ? cast(x, DType::f32) : mean(x, first_axes(x.shape().rank()));
}

Value var(Value x, const Axes& axes, bool keep, int correction) {
  const Reduction reduction("var", x, axes);
  if (reduction.count <= correction) {
    reject("var: with a correction of {}, these axes of {} have too few elements{}", correction,
           to_string(x.shape()), origins_of({x}));
  }
  const float share = 1 / static_cast<float>(reduction.count - correction);
  const Value squares = square(x - mean(x, axes, keepdim));
  return reduction.shaped(sum_to(squares, reduction.kept, x.type().per_example, "var", share),
                          keep);
}

Value amax(Value x, const Axes& axes, bool keep) {
  return largest("amax", x, axes, keep, 0);
}

Value amin(Value x, const Axes& axes, bool keep) {
  return mirrored(largest("amin", mirrored(x), axes, keep, 0));
}

Value argmax(Value x, int axis, bool keep) {
  return largest("argmax", x, axis, keep, 1);
}

Value argmin(Value x, int axis, bool keep) {
  return largest("argmin", mirrored(x), axis, keep, 1);
}

Mask any(Value x, const Axes& axes, bool keep) {
  return largest("any", x != 0, axes, keep, 0) == 1;
}

Mask all(Value x, const Axes& axes, bool keep) {
  return largest("all", x == 0, axes, keep, 0) == 0;
}

Value logsumexp(Value x, const Axes& axes, bool keep) {
  Value shift = shift_of("logsumexp", x, axes);
  shift = where(isfinite(shift), shift, 0);
  const Value result = log(sum(exp(x - shift), axes, keepdim)) + shift;
  return Reduction("logsumexp", x, axes).shaped(result, keep);
}

Value cumsum(Value x, int axis) {
  require_numbers("cumsum", x);
  return along(as_numbers(x), axis_of("cumsum", x, axis), [](Value plain, int index) {
    const Shape shape = plain.shape();
    const std::int64_t inner = shape.slice(index + 1, shape.rank()).elements();
    return record<CumulativeSum>(kernels::CumulativeSum{shape[index], inner}, {plain});
  });
}

Value softmax(Value x, int axis) {
  return along(x, axis_of("softmax", x, axis), [](Value plain, int index) {
    const Value weights = exp(plain - shift_of("softmax", plain, index));
    return weights / sum(weights, index, keepdim);
  });
}

Value log_softmax(Value x, int axis) {
  return along(x, axis_of("log_softmax", x, axis), [](Value plain, int index) {
    const Value shifted = plain - shift_of("log_softmax", plain, index);
    return shifted - log(sum(exp(shifted), index, keepdim));
  });
}

}  // namespace lockstep::nn
