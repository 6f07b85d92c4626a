#include "device/strides.hpp"

#include <algorithm>
#include <numeric>
#include <span>

namespace lockstep {
inline namespace backend {
namespace {

/// The axes of a tensor from the outermost in memory to the innermost.
std::vector<int> memory_order(const TensorType& type) {
  std::vector<int> axes(type.shape.rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (type.layout == Layout::image) std::rotate(axes.begin() + 1, axes.begin() + 2, axes.end());
  return axes;
}

std::vector<std::int64_t> strides_of(const TensorType& type) {
  const std::vector<int> order = memory_order(type);
  std::vector<std::int64_t> strides(order.size());
  std::int64_t stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride *= type.shape[*axis];
  }
  return strides;
}

}  // namespace

void Strides::append(Axis axis) {
  if (axis.size == 1) return;
  Axis& last = axes[rank - 1];
  if (last.size == 1 || last.stride == axis.size * axis.stride) {
    last = {last.size * axis.size, axis.stride};
  } else {
    axes.at(rank++) = axis;
  }
}

Strides Strides::of_broadcast(const TensorType& input, const TensorType& output) {
  const std::vector<std::int64_t> strides = strides_of(input);
  Strides result;
  for (const int axis : memory_order(output)) {
    result.append({output.shape[axis], input.shape[axis] == 1 ? 0 : strides[axis]});
  }
  return result;
}

Strides Strides::of_permutation(const kernels::Permute& spec, std::int64_t elements) {
  const std::vector<std::int64_t> strides = strides_of({.shape = spec.shape});
  Strides result;
  result.append({elements / spec.shape.elements(), spec.shape.elements()});
  for (const int axis : spec.axes) result.append({spec.shape[axis], strides[axis]});
  return result;
}

std::vector<int> assign_registers(const kernels::Map& map) {
  const int count = static_cast<int>(map.code.size());
  const auto is_kept = [&](int index) { return map.code[index].arguments[0] < 0; };
  std::vector<int> last_use(count);
  for (int index = 0; index < count; ++index) {
    for (const int argument : map.code[index].arguments) {
      if (argument >= 0) last_use[argument] = is_kept(argument) ? count : index;
    }
  }
  for (const int result : map.results) last_use[result] = count;

  std::vector<int> registers(count);
  // For each register, the last instruction that reads what it holds.
  std::vector<int> busy_until;
  for (int index = 0; index < count; ++index) {
    auto free = std::ranges::find_if(busy_until, [&](int until) { return until <= index; });
    if (is_kept(index) || free == busy_until.end()) free = busy_until.insert(busy_until.end(), 0);
    *free = last_use[index];
    registers[index] = static_cast<int>(free - busy_until.begin());
  }
  return registers;
}

}  // namespace backend
}  // namespace lockstep
