// Layers and operations on signals, images and volumes, whose channels come first.
#pragma once

#include <cstdint>
#include <string_view>

#include <lockstep/core/api.hpp>
#include <lockstep/graph/graph.hpp>

namespace lockstep::nn {

struct Conv2dOptions {
  std::int64_t channels = 0;
  std::int64_t kernel = 3;
  std::int64_t stride = 1;
  std::int64_t padding = 0;
  std::int64_t groups = 1;
  bool bias = true;
  /// Without an initializer, the layer uses PyTorch's default.
  Initializer weight_init;
};

/// Convolves a [channels, height, width] image with a square kernel.
LOCKSTEP_API Value conv2d(std::string_view name, Value x, const Conv2dOptions& options);

struct PoolOptions {
  /// A stride of 0 stands for the window's size.
  std::int64_t stride = 0;
  std::int64_t padding = 0;
};

/// The largest element of each square window of a [channels, height, width] image.
LOCKSTEP_API Value max_pool(Value x, std::int64_t size, const PoolOptions& options = {});

/// The mean of each window. Padding counts as zeros.
LOCKSTEP_API Value average_pool(Value x, std::int64_t size, const PoolOptions& options = {});

/// The mean of each channel of an image: [channels].
LOCKSTEP_API Value global_pool(Value x);

}  // namespace lockstep::nn
