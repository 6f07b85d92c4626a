// More of reference.hpp: convolution and pooling.
#pragma once

#include "device/reference.hpp"

namespace lockstep::test::reference {

/// The shape of the image that `window` makes of `x`.
Shape slide(kernels::Window window, const Shape& x, std::int64_t channels);

struct Convolution {
  Expected y;
  Expected y_with_bias;
  Expected dx;
  Expected dw;
  Expected dbias;
};
Convolution convolve(kernels::Window window, const Tensor& x, const Tensor& w, const Tensor& bias,
                     const Tensor& dy);

struct Pooling {
  Expected y;
  Expected dx;
};
Pooling max_pool(const kernels::MaxPool& spec, const Tensor& x, const Tensor& dy);
Pooling average_pool(kernels::Window window, const Tensor& x, const Tensor& dy);

}  // namespace lockstep::test::reference
