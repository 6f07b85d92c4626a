// Stands in for the back end in the tests and benchmarks of a build without CUDA.
#include <lockstep/core/error.hpp>

#include "cuda/cuda_device.hpp"
#include "device/module.hpp"

namespace lockstep::cuda {

std::optional<std::string> why_unavailable() {
  return built_without_cuda;
}

std::unique_ptr<Device> make_device(int /*local_rank*/, Precision /*precision*/) {
  throw InputError(built_without_cuda);
}

}  // namespace lockstep::cuda
