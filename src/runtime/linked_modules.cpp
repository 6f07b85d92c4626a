// The back ends of a test or a benchmark, which has linked one for the CPU, and CUDA's.
#include "runtime/modules.hpp"

namespace lockstep {

std::vector<BuiltModule> built_modules() {
  return {{.name = LOCKSTEP_LINKED_MODULE}, {.name = "cuda"}};
}

const CpuModule& load_cpu_module(const BuiltModule& /*module*/) {
  return lockstep_cpu_module;
}

const CudaModule& load_cuda_module() {
  return lockstep_cuda_module;
}

}  // namespace lockstep
