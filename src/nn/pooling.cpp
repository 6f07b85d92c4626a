// Max and average pooling. Square windows on an image have fused kernels. All others are pooled one
// axis at a time, so an output costs the sum of its window's sides and not their product.
#include <algorithm>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "graph/rearrange.hpp"
#include "nn/rules.hpp"
#include "nn/windows.hpp"

namespace lockstep::nn {
namespace {

class MaxPool final : public Builtin<kernels::MaxPool> {
 public:
  MaxPool(const kernels::MaxPool& spec, const Shape& result) : Builtin(spec), result_(result) {}

  std::string describe() const override {
    return fmt::format("{}max pool {}", spec().relu ? "relu + " : "", format_window(spec().window));
  }
  Traits traits() const override { return {.layout = LayoutRule::image}; }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0].with(result_), {DType::u8, result_, true, Layout::image}};
  }

  void backward(Backward& pass) const override {
    pass.input_gradients[0] = call({"max pool backward",
                                    kernels::MaxPoolBackward{spec().window},
                                    {pass.output_gradients[0], pass.outputs[1]},
                                    {pass.inputs[0].type()},
                                    traits()})[0];
  }

  std::shared_ptr<const Operation> absorb(const Operation& before) const override {
    if (!is_relu(before)) return nullptr;
    return std::make_shared<MaxPool>(kernels::MaxPool{spec().window, true}, result_);
  }

 private:
  Shape result_;
};

/// Takes [outer, windows, size, inner], and gives each window's largest element and its index.
/// Unlike in amax, the first of equal elements gets the whole gradient.
class FirstLargest final : public Builtin<kernels::MaxAxis> {
 public:
  using Builtin::Builtin;

  std::string describe() const override { return "max pool"; }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    const ValueType result = inputs[0].with(inputs[0].shape.with(2, 1));
    return {result, {DType::i32, result.shape, result.per_example}};
  }

  void backward(Backward& pass) const override {
    const Value windows = pass.inputs[0];
    const Value places = unsqueeze(arange(windows.graph(), windows.shape()[2]), 1);
    pass.input_gradients[0] = where(places == pass.outputs[1], pass.output_gradients[0], 0);
  }
};

/// One window along one axis, without the padding in it.
struct PoolWindow {
  std::int64_t first = 0;
  std::int64_t size = 1;
  std::int64_t dilation = 1;
  /// What an average divides the sum by.
  std::int64_t divisor = size;

  bool operator==(const PoolWindow&) const = default;
};

using PoolWindows = std::vector<PoolWindow>;

/// Whether all windows have this size, and each begins where the one before it ends.
bool lie_end_to_end(const PoolWindows& windows, std::int64_t size) {
  for (std::int64_t first = 0; const PoolWindow& window : windows) {
    if (window != PoolWindow{first, size}) return false;
    first += size;
  }
  return true;
}

/// From [outer, n, inner] to [outer, windows, size, inner]. A window that is shorter than the
/// longest repeats its last element.
Value unfold(Value x, const PoolWindows& windows) {
  const std::int64_t count = std::ssize(windows);
  const std::int64_t size = std::ranges::max(windows, {}, &PoolWindow::size).size;
  if (lie_end_to_end(windows, size)) {
    return view_as(slice(x, 1, {0, count * size}), spliced(x.shape(), 1, {count, size}));
  }
  std::vector<std::int64_t> indices;
  for (const PoolWindow& window : windows) {
    for (std::int64_t at = 0; at < size; ++at) {
      indices.push_back(window.first + std::min(at, window.size - 1) * window.dilation);
    }
  }
  return look_up("pool windows", x, 1, constant(x.graph(), Tensor({count, size}, indices)));
}

Value largest_of_each(Value unfolded, const PoolWindows& /*windows*/) {
  return record<FirstLargest>(kernels::MaxAxis{unfolded.shape()[3]}, {unfolded});
}

Value average_of_each(Value unfolded, const PoolWindows& windows) {
  const std::int64_t size = unfolded.shape()[2];
  std::vector<std::int64_t> sizes;
  std::vector<std::int64_t> divisors;
  for (const PoolWindow& window : windows) {
    sizes.push_back(window.size);
    divisors.push_back(window.divisor);
  }
  if (std::ranges::min(sizes) == size && sizes == divisors) return mean(unfolded, 2, keepdim);

  Graph& graph = unfolded.graph();
  const Shape each{std::ssize(windows), 1, 1};
  const Mask counts = unsqueeze(arange(graph, size), 1) < constant(graph, Tensor(each, sizes));
  return sum(where(counts, unfolded, 0), 2, keepdim) / constant(graph, Tensor(each, divisors));
}

/// The last axis goes first, so that the first of equal maxima is the first in PyTorch's order.
Value pool_by_axis(Value x, const std::vector<PoolWindows>& by_axis,
                   Value (*reduce)(Value unfolded, const PoolWindows&)) {
  for (int axis = static_cast<int>(by_axis.size()); axis > 0; --axis) {
    const PoolWindows& windows = by_axis[axis - 1];
    if (std::ssize(windows) == x.shape()[axis] && lie_end_to_end(windows, 1)) continue;
    x = along(x, axis, [&](Value plain, int index) {
      const Shape shape = plain.shape();
      const Value rows = reshape(plain, {shape.slice(0, index).elements(), shape[index], -1});
      return view_as(reduce(unfold(rows, windows), windows),
                     shape.with(index, std::ssize(windows)));
    });
  }
  return x;
}

/// The windows of max_pool or average_pool.
class Pooling {
 public:
  Pooling(std::string_view who, Value x, const PerAxis<std::int64_t>& size,
          const PoolOptions& options)
      : who_(who), x_(x), count_include_pad_(options.count_include_pad) {
    const auto sizes = sizes_by_axis(who, "kernel size", size, x);
    auto strides = sizes_by_axis(who, "stride", options.stride, x, 0);
    for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
      if (strides[axis] == 0) strides[axis] = sizes[axis];
    }
    window_ = sliding_by_axis(who, x, size, strides, options.padding, options.dilation);
    for (const Sliding& sliding : window_) {
      if (const std::int64_t most = std::max(sliding.before, sliding.after);
          most > sliding.size / 2) {
        reject("{}: a padding of {} is more than half the window of {}", who, most, sliding.size);
      }
    }
    result_ = slid_shape(who, x, window_, options.ceil_mode);
  }

  const Shape& result() const { return result_; }

  /// The window of the fused kernels, if they can take this one.
  std::optional<kernels::Window> square() const {
    std::vector<kernels::ConvAxis> axes;
    for (int axis = 1; const Sliding& sliding : window_) {
      const std::int64_t last_end = (result_[axis] - 1) * sliding.stride + sliding.reach();
      const std::int64_t padded = sliding.before + x_.shape()[axis++] + sliding.after;
      if (sliding.before != sliding.after || last_end > padded) return std::nullopt;
      axes.push_back({sliding.size, sliding.stride, sliding.before, sliding.dilation});
    }
    return x_.type().per_example ? kernels::ConvWindow(axes).square() : std::nullopt;
  }

  std::vector<PoolWindows> by_axis() const {
    std::vector<PoolWindows> all(window_.size());
    for (int axis = 1; axis < result_.rank(); ++axis) {
      for (std::int64_t at = 0; at < result_[axis]; ++at) {
        all[axis - 1].push_back(window_at(axis, at));
      }
    }
    return all;
  }

 private:
  PoolWindow window_at(int axis, std::int64_t index) const {
    const Sliding& sliding = window_[axis - 1];
    const std::int64_t begin = index * sliding.stride - sliding.before;
    const auto taps_below = [&](std::int64_t end) {
      return std::clamp<std::int64_t>(ceil_div(end - begin, sliding.dilation), 0, sliding.size);
    };
    const std::int64_t length = x_.shape()[axis];
    const Range taps{taps_below(0), taps_below(length)};
    if (taps.empty()) {
      reject("{}: with a dilation of {}, a window holds only the padding of {}{}", who_,
             sliding.dilation, to_string(x_.shape()), origins_of({x_}));
    }
    return {begin + taps.begin * sliding.dilation, taps.size(), sliding.dilation,
            count_include_pad_ ? taps_below(length + sliding.after) : taps.size()};
  }

  std::string_view who_;
  Value x_;
  bool count_include_pad_;
  std::vector<Sliding> window_;
  Shape result_;
};

std::vector<PoolWindows> adaptive_windows(std::string_view who, Value x,
                                          const PerAxis<std::int64_t>& output_size) {
  std::vector<PoolWindows> all;
  for (int axis = 1; const std::int64_t count : sizes_by_axis(who, "output size", output_size, x)) {
    const std::int64_t length = x.shape()[axis++];
    PoolWindows& windows = all.emplace_back();
    for (std::int64_t at = 0; at < count; ++at) {
      const std::int64_t first = at * length / count;
      windows.push_back({first, ceil_div((at + 1) * length, count) - first});
    }
  }
  return all;
}

}  // namespace

Value max_pool(Value x, const PerAxis<std::int64_t>& size, const PoolOptions& options) {
  const Pooling pooling("max_pool", x, size, options);
  const std::optional<kernels::Window> square = pooling.square();
  if (!square || square->size > kernels::MaxPool::largest_size ||
      !has_kernel(x.graph(), kernels::MaxPool{*square})) {
    return pool_by_axis(x, pooling.by_axis(), largest_of_each);
  }
  const auto fused = std::make_shared<MaxPool>(kernels::MaxPool{*square}, pooling.result());
  return x.graph().apply(fused, {x})[0];
}

Value average_pool(Value x, const PerAxis<std::int64_t>& size, const PoolOptions& options) {
  if (std::ranges::any_of(options.dilation.list, [](std::int64_t n) { return n != 1; })) {
    reject("average_pool: only max_pool takes a dilation");
  }
  const Pooling pooling("average_pool", x, size, options);
  const std::optional<kernels::Window> square = pooling.square();
  if (!square || (square->padding > 0 && !options.count_include_pad) ||
      !has_kernel(x.graph(), kernels::AveragePool{*square})) {
    return pool_by_axis(x, pooling.by_axis(), average_of_each);
  }
  return apply({"average pool " + format_window(*square),
                kernels::AveragePool{*square},
                kernels::AveragePoolBackward{*square},
                {DType::f32, pooling.result(), true, Layout::image},
                {.layout = LayoutRule::image}},
               x);
}

Value adaptive_max_pool(Value x, const PerAxis<std::int64_t>& output_size) {
  return pool_by_axis(x, adaptive_windows("adaptive_max_pool", x, output_size), largest_of_each);
}

Value adaptive_average_pool(Value x, const PerAxis<std::int64_t>& output_size) {
  return pool_by_axis(x, adaptive_windows("adaptive_average_pool", x, output_size),
                      average_of_each);
}

Value global_pool(Value x) {
  require_floats("global_pool", x.type());
  if (x.shape().rank() < 2) {
    reject(
        "global_pool: expected channels and more axes, such as [channels, height, width], "
        "found {}{}",
        to_string(x.shape()), origins_of({x}));
  }
  std::vector<int> axes = first_axes(x.shape().rank());
  axes.erase(axes.begin());
  return mean(x, axes);
}

}  // namespace lockstep::nn
