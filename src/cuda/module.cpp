// The entry point of the CUDA module.
#include "device/module.hpp"

#include "cuda/cuda_device.hpp"

namespace lockstep {

constinit const CudaModule lockstep_cuda_module{cuda::why_unavailable, cuda::make_device,
                                                BlockingCall::use_list};

}  // namespace lockstep
