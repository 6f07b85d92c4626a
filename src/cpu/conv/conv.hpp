// The methods of convolution, among which conv.cpp chooses.
#pragma once

#include <cstdint>
#include <memory>

#include <lockstep/device/kernel.hpp>

#include "cpu/threads.hpp"
#include "device/kernel_specs.hpp"

namespace lockstep::cpu {

/// A convolution from the images x to y, in 1 to 3 dimensions. Its three passes share this.
struct Convolution {
  Shape x;
  Shape y;
  kernels::ConvWindow window;
  std::int64_t groups = 1;
  /// Of both images.
  DType dtype = DType::f32;

  /// The positions in the window.
  std::int64_t taps() const {
    std::int64_t count = 1;
    for (const kernels::ConvAxis& axis : window.axes) count *= axis.size;
    return count;
  }
};

/// What the forward pass does to each sum.
struct Epilogue {
  bool bias = false;
  bool relu = false;
};

// Each method has the three passes. The gradient of the bias is no part of them.

/// GEMMs over the patches of an image. It takes any convolution without groups.
namespace direct {
std::unique_ptr<Kernel> forward(const Convolution& conv, Epilogue epilogue, Threads threads);
std::unique_ptr<Kernel> backward_data(const Convolution& conv, Threads threads);
std::unique_ptr<Kernel> backward_weights(const Convolution& conv, Threads threads);
}  // namespace direct

/// For as many groups as x and y have channels.
namespace depthwise {
std::unique_ptr<Kernel> forward(const Convolution& conv, Epilogue epilogue, Threads threads);
std::unique_ptr<Kernel> backward_data(const Convolution& conv, Threads threads);
std::unique_ptr<Kernel> backward_weights(const Convolution& conv, Threads threads);
}  // namespace depthwise

/// Winograd's minimal filtering, which computes in fp32 whatever the images' type.
namespace winograd {
/// Whether the kernels below take this convolution, and are faster than the direct ones.
bool suits(const Convolution& conv);
std::unique_ptr<Kernel> forward(const Convolution& conv, Epilogue epilogue, Threads threads);
std::unique_ptr<Kernel> backward_data(const Convolution& conv, Threads threads);
std::unique_ptr<Kernel> backward_weights(const Convolution& conv, Threads threads);
}  // namespace winograd

/// oneDNN's convolutions, which take any groups. They too compute in fp32.
namespace onednn {
std::unique_ptr<Kernel> forward(const Convolution& conv, Epilogue epilogue, Threads threads);
std::unique_ptr<Kernel> backward_data(const Convolution& conv, Threads threads);
std::unique_ptr<Kernel> backward_weights(const Convolution& conv, Threads threads);
}  // namespace onednn

}  // namespace lockstep::cpu
