// What convolution, pooling and resizing share: their options, checked and listed by spatial axis.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/nn/spatial.hpp>

#include "core/fail.hpp"
#include "device/specs/windows.hpp"

namespace lockstep::nn {

/// Throws unless `x` holds floats in channels and 1 to 3 spatial axes, and returns how many.
int spatial_axes(std::string_view who, Value x);

/// Throws unless `x` holds floats in channels and just so many spatial axes.
void require_spatial_axes(std::string_view who, Value x, int count);

/// An element for each spatial axis of `x`, from a list that has as many or one for all.
template <class T>
std::vector<T> for_each_axis(std::string_view who, std::string_view option,
                             const std::vector<T>& list, Value x) {
  const auto count = static_cast<std::size_t>(spatial_axes(who, x));
  if (list.size() == 1) return std::vector<T>(count, list[0]);
  if (list.size() != count) {
    reject("{}: the {} is given for {} axes, and {} has {} after its channels", who, option,
           list.size(), to_string(x.shape()), count);
  }
  return list;
}

/// The same for integers. Throws if one is below `least`, or so large that sizes could overflow.
std::vector<std::int64_t> sizes_by_axis(std::string_view who, std::string_view option,
                                        const PerAxis<std::int64_t>& given, Value x,
                                        std::int64_t least = 1);

/// A window that slides along one axis.
struct Sliding {
  /// The distance from its first element to its last, with both.
  std::int64_t reach() const { return (size - 1) * dilation + 1; }

  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;
  std::int64_t after = 0;
};

std::vector<Sliding> sliding_by_axis(std::string_view who, Value x,
                                     const PerAxis<std::int64_t>& size,
                                     const PerAxis<std::int64_t>& stride, const Padding& padding,
                                     const PerAxis<std::int64_t>& dilation = 1);

/// The shape of `x` with an element for each place of the window. Throws if there is no place.
Shape slid_shape(std::string_view who, Value x, const std::vector<Sliding>& window,
                 bool ceil_mode = false);

/// Such as "3x5 stride 2 padding 1x2".
std::string format_window(const kernels::ConvWindow& window);

}  // namespace lockstep::nn
