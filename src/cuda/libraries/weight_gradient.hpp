// A convolution's weight gradient that is both deterministic and parallel.
//
// Each weight's gradient is a sum over all pixels of a batch. Without tensor cores, cuDNN's fast
// engine shares such a sum among blocks with atomics, and its deterministic ones leave a layer with
// few weights to a few blocks. Here the pixels are cut into split-K slices that depend on the sizes
// alone. One kernel gives each slice a gradient of its own, and a second adds those in a fixed
// order.
#pragma once

#include <cstddef>
#include <cstdint>

#include <lockstep/device/kernel.hpp>

#include "cuda/libraries/shapes.hpp"

namespace lockstep::cuda {

/// The sizes of a convolution, as one over volumes, and the slices into which y's pixels are cut.
struct SplitK {
  explicit SplitK(const Convolution& convolution);

  struct Axis : kernels::ConvAxis {
    std::int64_t x_length = 1;
    std::int64_t y_length = 1;
  };

  constexpr std::int64_t taps() const { return depth.size * height.size * width.size; }
  constexpr std::int64_t weights() const { return y_channels * taps() * group_x_channels; }
  /// The slices' gradients take at most 16 MiB of it, unless a single one is larger.
  std::size_t workspace_bytes() const;
  /// How many of a slice's sums one thread keeps.
  int thread_sums() const;

  DType dtype;
  Axis depth;
  Axis height;
  Axis width;
  std::int64_t x_channels;
  std::int64_t y_channels;
  std::int64_t group_x_channels;
  std::int64_t group_y_channels;
  /// The pixels of y in the whole batch, and in each slice but the last.
  std::int64_t y_pixels;
  std::int64_t slice_pixels;
  std::int64_t slices;
};

/// Takes x and dy as cuDNN does. `dw` is in PyTorch's order, with the first `channels` inputs of
/// each filter.
void sum_weight_gradient(const Launch& launch, const SplitK& split, const void* x, const void* dy,
                         void* workspace, std::int64_t channels, float* dw);

}  // namespace lockstep::cuda
