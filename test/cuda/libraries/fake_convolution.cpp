#include "cuda/libraries/fake_convolution.hpp"

#include <cstddef>

#include "cuda/libraries/numbers.hpp"

namespace lockstep::emulator {
namespace {

/// The order of the axes, from the outermost to the innermost.
enum class Order : std::uint8_t {
  /// N, spatial axes, C.
  channels_last,
  /// Spatial axes, C, K.
  filters_last,
};

std::int64_t spatial_size(const StridedTensor& tensor) {
  std::int64_t size = 1;
  for (std::size_t axis = 2; axis < tensor.sizes.size(); ++axis) size *= tensor.sizes[axis];
  return size;
}

/// Calls `visit(offset)` for each element, in that order.
template <class Visit>
void walk(const StridedTensor& tensor, Order order, Visit visit) {
  std::vector<std::size_t> axes;
  for (std::size_t axis = 2; axis < tensor.sizes.size(); ++axis) axes.push_back(axis);
  axes.push_back(1);
  axes.insert(order == Order::channels_last ? axes.begin() : axes.end(), 0);
  const auto from = [&](const auto& self, std::size_t depth, std::int64_t offset) -> void {
    const std::int64_t size = tensor.sizes[axes[depth]];
    const std::int64_t stride = tensor.strides[axes[depth]];
    const bool is_innermost = depth + 1 == axes.size();
    for (std::int64_t at = 0; at < size; ++at, offset += stride) {
      is_innermost ? visit(offset) : self(self, depth + 1, offset);
    }
  };
  from(from, 0, 0);
}

std::vector<float> gather(const StridedTensor& tensor, Order order, bool tf32) {
  std::vector<float> values;
  walk(tensor, order, [&](std::int64_t offset) {
    const float value = load(tensor.data, offset, tensor.is_bf16);
    values.push_back(tf32 ? to_tf32(value) : value);
  });
  return values;
}

/// Calls `visit(pixel of x, tap, pixel of y)` wherever a tap lies on the image.
template <class Visit>
void for_each_tap(const FakeConvolution& of, Visit visit) {
  const std::int64_t last_tap = spatial_size(of.w) - 1;
  // The three indices so far count the places along the axes before `axis`.
  const auto along = [&](const auto& self, std::size_t axis, std::int64_t from, std::int64_t tap,
                         std::int64_t to) -> void {
    if (axis == of.strides.size()) return visit(from, of.flips ? last_tap - tap : tap, to);
    const std::int64_t length = of.x.sizes[2 + axis];
    const std::int64_t taps = of.w.sizes[2 + axis];
    const std::int64_t outputs = of.y.sizes[2 + axis];
    for (std::int64_t output = 0; output < outputs; ++output) {
      std::int64_t input = output * of.strides[axis] - of.paddings[axis];
      for (std::int64_t at = 0; at < taps; ++at, input += of.dilations[axis]) {
        if (input < 0 || input >= length) continue;
        self(self, axis + 1, from * length + input, tap * taps + at, to * outputs + output);
      }
    }
  };
  for (std::int64_t example = 0; example < of.x.sizes[0]; ++example) {
    along(along, 0, example, 0, example);
  }
}

}  // namespace

void FakeConvolution::run() const {
  const std::int64_t ins = x.sizes[1];
  const std::int64_t outs = y.sizes[1];
  const std::int64_t group_ins = w.sizes[1];
  const std::int64_t group_outs = outs / (ins / group_ins);
  const std::int64_t taps = spatial_size(w);
  const StridedTensor& result = pass == Pass::forward ? y : pass == Pass::backward_data ? x : w;
  std::vector<double> sums(result.sizes[0] * result.sizes[1] * spatial_size(result));

  if (pass == Pass::forward) {
    const std::vector<float> images = gather(x, Order::channels_last, tf32);
    const std::vector<float> filters = gather(w, Order::filters_last, tf32);
    for_each_tap(*this, [&](std::int64_t from, std::int64_t tap, std::int64_t to) {
      for (std::int64_t in = 0; in < ins; ++in) {
        const std::int64_t out = in / group_ins * group_outs;
        add_multiple(&sums[to * outs + out], images[from * ins + in],
                     &filters[(tap * group_ins + in % group_ins) * outs + out], group_outs);
      }
    });
  } else {
    const bool for_data = pass == Pass::backward_data;
    const std::vector<float> dy = gather(y, Order::channels_last, tf32);
    const std::vector<float> other = gather(for_data ? w : x, Order::channels_last, tf32);
    for_each_tap(*this, [&](std::int64_t from, std::int64_t tap, std::int64_t to) {
      for (std::int64_t out = 0; out < outs; ++out) {
        const std::int64_t in_x = from * ins + out / group_outs * group_ins;
        const std::int64_t in_w = (out * taps + tap) * group_ins;
        add_multiple(&sums[for_data ? in_x : in_w], dy[to * outs + out],
                     &other[for_data ? in_w : in_x], group_ins);
      }
    });
  }

  const double* sum = sums.data();
  walk(result, Order::channels_last, [&](std::int64_t offset) {
    float value = alpha * static_cast<float>(*sum++);
    if (beta != 0) value += beta * load(result.data, offset, result.is_bf16);
    store(result.data, offset, result.is_bf16, value);
  });
}

}  // namespace lockstep::emulator
