// Convolution, which is a primitive, and the fused kernels for pooling.
// kernel_specs.hpp explains the notation.
#pragma once

#include <cstdint>

namespace lockstep::kernels {

/// A square window that slides over an image padded on all sides.
struct Window {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t padding = 0;
};

/// x image, w [out, in / groups, size, size], bias? [out] -> y image
struct Conv {
  Window window;
  std::int64_t groups = 1;
  bool bias = false;
  bool relu = false;
};

/// dy image, w -> dx image
struct ConvBackwardData {
  Window window;
  std::int64_t groups = 1;
};

/// x image, dy image -> dw, dbias? [out]
struct ConvBackwardWeights {
  Window window;
  std::int64_t groups = 1;
  bool bias = false;
};

/// x image -> y image, winners (u8, with y's shape and layout, in a code of the device's own).
/// The first of equal maxima wins. Padding never does. The window's size is at most 15.
struct MaxPool {
  Window window;
  /// Pools relu(x). Where that is 0, nothing wins, so the backward pass needs no mask.
  bool relu = false;
};

/// dy image, winners -> dx image
struct MaxPoolBackward {
  Window window;
};

/// x image -> y image. Padding counts as zeros, as by default in PyTorch.
struct AveragePool {
  Window window;
};

/// dy image -> dx image
struct AveragePoolBackward {
  Window window;
};

}  // namespace lockstep::kernels
