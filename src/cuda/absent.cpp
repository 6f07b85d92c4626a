// Stands in for the back end in a build without CUDA.
#include <cstdlib>
#include <filesystem>

#include <lockstep/core/error.hpp>

#include "cuda/cuda_device.hpp"

namespace lockstep::cuda {
namespace {

constexpr const char* reason =
    "this build of Lockstep has no CUDA back end.\n"
    "Use `StrategyOptions::device = DeviceKind::cpu`, or build it with CUDA: "
    "scripts/setup -Dcuda=enabled";

}  // namespace

std::optional<std::string> why_unavailable() {
  return reason;
}

bool build_leaves_gpu_idle() {
  // An empty list hides every GPU on purpose.
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe)
  if (visible != nullptr && *visible == '\0') return false;
  std::error_code no_driver;
  return !std::filesystem::is_empty("/proc/driver/nvidia/gpus", no_driver) && !no_driver;
}

std::unique_ptr<Device> make_device(int /*local_rank*/, Precision /*precision*/) {
  throw InputError(reason);
}

}  // namespace lockstep::cuda
