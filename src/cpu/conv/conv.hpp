// The three methods of convolution, among which conv.cpp chooses.
#pragma once

#include <cstdint>
#include <memory>

#include <lockstep/device/kernel.hpp>

#include "cpu/threads.hpp"
#include "device/kernel_specs.hpp"

namespace lockstep::cpu {

/// The sizes of one example of an image.
struct ImageShape {
  std::int64_t height = 0;
  std::int64_t width = 0;
  std::int64_t channels = 0;

  static ImageShape of(const Shape& image) { return {image[2], image[3], image[1]}; }
  std::int64_t pixels() const { return height * width; }
  std::int64_t elements() const { return pixels() * channels; }
};

/// A convolution from the images x to y, in 1 to 3 dimensions. Its three passes share this.
struct Convolution {
  Shape x;
  Shape y;
  kernels::ConvWindow window;
  std::int64_t groups = 1;
};

/// The sizes of one that our own kernels take: with a square window, and without groups.
struct ConvShape {
  std::int64_t batch = 0;
  ImageShape x;
  ImageShape y;
  kernels::Window window;

  /// The positions in the window.
  std::int64_t taps() const { return window.size * window.size; }
};

/// Convolutions as GEMMs over the patches of an image.
namespace direct {
std::unique_ptr<Kernel> forward(const ConvShape& shape, bool bias, bool relu, Threads threads);
std::unique_ptr<Kernel> backward_data(const ConvShape& shape, Threads threads);
/// Leaves out the gradient of the bias.
std::unique_ptr<Kernel> backward_weights(const ConvShape& shape, Threads threads);
}  // namespace direct

/// Convolutions by Winograd's minimal filtering.
namespace winograd {
/// Whether the kernels below take this shape, and are faster than the direct ones.
bool suits(const ConvShape& shape);
std::unique_ptr<Kernel> forward(const ConvShape& shape, bool bias, bool relu, Threads threads);
std::unique_ptr<Kernel> backward_data(const ConvShape& shape, Threads threads);
/// Leaves out the gradient of the bias.
std::unique_ptr<Kernel> backward_weights(const ConvShape& shape, Threads threads);
}  // namespace winograd

/// oneDNN's convolutions, which take any shape.
namespace onednn {
std::unique_ptr<Kernel> forward(const Convolution& conv, bool bias, bool relu, Threads threads);
std::unique_ptr<Kernel> backward_data(const Convolution& conv, Threads threads);
std::unique_ptr<Kernel> backward_weights(const Convolution& conv, bool bias, Threads threads);
}  // namespace onednn

}  // namespace lockstep::cpu
