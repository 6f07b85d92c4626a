#include "nn/windows.hpp"

#include <algorithm>
#include <limits>

#include <fmt/ranges.h>

#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

/// Indices are i32, and the product of two such sizes cannot overflow.
constexpr std::int64_t longest_axis = std::numeric_limits<std::int32_t>::max();

void require_setting(std::string_view who, std::string_view option, std::int64_t given,
                     std::int64_t least) {
  if (given < least || given > longest_axis) {
    reject("{}: the {} must be from {} to 2^31 - 1, not {}", who, option, least, given);
  }
}

}  // namespace

int spatial_axes(std::string_view who, Value x) {
  require_floats(who, x.type());
  const Shape shape = x.shape();
  if (shape.rank() < 2 || shape.rank() > 4) {
    reject(
        "{}: expected channels and 1 to 3 more axes, such as [channels, height, width], "
        "found {}{}",
        who, to_string(shape), origins_of({x}));
  }
  if (std::ranges::max(shape) > longest_axis) {
    reject("{}: an axis of {} is longer than 2^31 - 1{}", who, to_string(shape), origins_of({x}));
  }
  return shape.rank() - 1;
}

void require_spatial_axes(std::string_view who, Value x, int count) {
  require_floats(who, x.type());
  if (x.shape().rank() == count + 1) return;
  reject("{}: expected {}, found {}{}", who,
         count == 1   ? "a signal [channels, length]"
         : count == 2 ? "an image [channels, height, width]"
                      : "a volume [channels, depth, height, width]",
         to_string(x.shape()), origins_of({x}));
}

std::vector<std::int64_t> sizes_by_axis(std::string_view who, std::string_view option,
                                        const PerAxis<std::int64_t>& given, Value x,
                                        std::int64_t least) {
  for (const std::int64_t size : given.list) require_setting(who, option, size, least);
  return for_each_axis(who, option, given.list, x);
}

std::vector<Sliding> sliding_by_axis(std::string_view who, Value x,
                                     const PerAxis<std::int64_t>& size,
                                     const PerAxis<std::int64_t>& stride, const Padding& padding,
                                     const PerAxis<std::int64_t>& dilation) {
  const auto sizes = sizes_by_axis(who, "kernel size", size, x);
  const auto strides = sizes_by_axis(who, "stride", stride, x);
  const auto dilations = sizes_by_axis(who, "dilation", dilation, x);
  const auto ends = for_each_axis(who, "padding", padding.list, x);
  std::vector<Sliding> window;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    Sliding sliding{sizes[axis], strides[axis], dilations[axis], ends[axis].before,
                    ends[axis].after};
    if (padding.is_same) {
      sliding.before = (sliding.reach() - 1) / 2;
      sliding.after = sliding.reach() / 2;
    }
    require_setting(who, "padding", sliding.before, 0);
    require_setting(who, "padding", sliding.after, 0);
    window.push_back(sliding);
  }
  return window;
}

Shape slid_shape(std::string_view who, Value x, const std::vector<Sliding>& window,
                 bool ceil_mode) {
  Shape shape = x.shape();
  for (int axis = 1; const Sliding& sliding : window) {
    const std::int64_t end = sliding.before + shape[axis];
    const std::int64_t room =
        end + sliding.after - sliding.reach() + (ceil_mode ? sliding.stride - 1 : 0);
    if (room < 0) {
      std::vector<std::int64_t> reaches;
      for (const Sliding& each : window) reaches.push_back(each.reach());
      reject("{}: a window of [{}] does not fit {} of {}{}", who, fmt::join(reaches, ", "),
             window.size() == 1   ? "a signal"
             : window.size() == 2 ? "an image"
                                  : "a volume",
             to_string(x.shape()), origins_of({x}));
    }
    // Rounding up adds no window that begins after the last element.
    shape = shape.with(axis++, (ceil_mode ? std::min(room, end - 1) : room) / sliding.stride + 1);
  }
  return shape;
}

std::string format_window(const kernels::ConvWindow& window) {
  using kernels::ConvAxis;
  const auto listed = [&](std::int64_t ConvAxis::*setting) {
    std::vector<std::int64_t> list;
    for (const ConvAxis& axis : window.axes) list.push_back(axis.*setting);
    return list;
  };
  const auto unless_usual = [&](std::string_view name, std::int64_t ConvAxis::*setting) {
    std::vector<std::int64_t> list = listed(setting);
    if (std::ranges::count(list, list[0]) == std::ssize(list)) list.resize(1);
    if (list == std::vector{ConvAxis{}.*setting}) return std::string();
    return fmt::format(" {} {}", name, fmt::join(list, "x"));
  };
  return fmt::format("{}{}{}{}", fmt::join(listed(&ConvAxis::size), "x"),
                     unless_usual("stride", &ConvAxis::stride),
                     unless_usual("padding", &ConvAxis::padding),
                     unless_usual("dilation", &ConvAxis::dilation));
}

}  // namespace lockstep::nn
