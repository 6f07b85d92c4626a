// More of reference.hpp: convolution and pooling.
#pragma once

#include <cstdint>
#include <string>

#include "device/reference.hpp"

namespace lockstep::test::reference {

/// The shape of the image that `window` makes of `x`.
Shape slide(const kernels::ConvWindow& window, const Shape& x, std::int64_t channels);

/// The shape of a convolution's weight.
Shape filters(const kernels::ConvWindow& window, std::int64_t out, std::int64_t in_each_group);

/// The size, stride, padding and dilation along each axis.
std::string describe(const kernels::ConvWindow& window);

struct Convolution {
  Expected y;
  Expected y_with_bias;
  Expected dx;
  Expected dw;
  Expected dbias;
};
Convolution convolve(const kernels::ConvWindow& window, const Tensor& x, const Tensor& w,
                     const Tensor& bias, const Tensor& dy);

struct Pooling {
  Expected y;
  Expected dx;
};
Pooling max_pool(const kernels::MaxPool& spec, const Tensor& x, const Tensor& dy);
Pooling average_pool(kernels::Window window, const Tensor& x, const Tensor& dy);

}  // namespace lockstep::test::reference
