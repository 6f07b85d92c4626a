// Weights in the form that cuBLASLt and cuDNN take without a copy to scratch memory.
#include "cuda/kernels.hpp"
#include "cuda/libraries/glue.hpp"
#include "device/kernel_parts.hpp"

namespace lockstep::cuda {

std::unique_ptr<Kernel> prepare(const kernels::PackWeights& /*spec*/, const Operands& operands) {
  const TensorType& w = operands.inputs[0];
  const TensorType& y = operands.outputs[0];
  if (y.layout == Layout::image) {
    const Matrix taps = pixels(y.dtype, Sizes(y.shape.begin(), y.shape.end()));
    return make_kernel([=](const Launch& launch) {
      to_channels_last(launch, w, launch.inputs[0], taps, launch.outputs[0]);
    });
  }
  const Matrix from{w.dtype, w.shape[0], w.shape.elements() / w.shape[0]};
  const Matrix to{y.dtype, y.shape[0], from.columns};
  return make_kernel([=](const Launch& launch) {
    copy_matrix(launch, from, launch.inputs[0], to, launch.outputs[0]);
  });
}

}  // namespace lockstep::cuda
