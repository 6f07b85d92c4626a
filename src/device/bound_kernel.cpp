#include "device/bound_kernel.hpp"

namespace lockstep {

BoundKernel::BoundKernel(Device& device, const kernels::Spec& spec,
                         const std::vector<TensorRef>& inputs,
                         const std::vector<TensorRef>& outputs) {
  Operands operands;
  for (const TensorRef& input : inputs) {
    operands.inputs.push_back(input.type);
    inputs_.push_back(input.address);
  }
  for (const TensorRef& output : outputs) {
    operands.outputs.push_back(output.type);
    outputs_.push_back(output.address);
  }
  kernel_ = device.prepare(spec, operands);
  scratch_ = device.allocate(kernel_->scratch_bytes());
}

}  // namespace lockstep
