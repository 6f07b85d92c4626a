#pragma once

#include <memory>
#include <vector>

#include "device/device.hpp"
#include "device/kernel_specs.hpp"

namespace lockstep {

/// An operand and where it lies in device memory.
struct TensorRef {
  TensorType type;
  void* address = nullptr;
};

/// A kernel outside any plan, with fixed addresses and scratch memory of its own.
class BoundKernel {
 public:
  BoundKernel(Device& device, const kernels::Spec& spec, const std::vector<TensorRef>& inputs,
              const std::vector<TensorRef>& outputs);

  void run(Stream& stream) const { stream.run(*kernel_, {inputs_, outputs_, scratch_.data()}); }

 private:
  std::vector<const void*> inputs_;
  std::vector<void*> outputs_;
  std::unique_ptr<Kernel> kernel_;
  Buffer scratch_;
};

}  // namespace lockstep
