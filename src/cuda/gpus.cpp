#include "cuda/gpus.hpp"

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/fail.hpp"
#include "cuda/cuda_device.hpp"
#include "cuda/runtime.hpp"

namespace lockstep::cuda {
namespace {

constexpr std::array built_for{LOCKSTEP_ARCHITECTURES};
/// The first architecture with tf32 and bf16.
constexpr int ampere = 80;

std::string version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string uuid_text(const cudaUUID_t& uuid) {
  std::string text = "GPU";
  for (int byte = 0; byte < 16; ++byte) {
    if (byte == 0 || byte == 4 || byte == 6 || byte == 8 || byte == 10) text += '-';
    text += fmt::format("{:02x}", static_cast<std::uint8_t>(uuid.bytes[byte]));
  }
  return text;
}

std::string describe(const Gpu& gpu) {
  return fmt::format("GPU {} ({}, compute capability {}.{})", gpu.index, gpu.name,
                     gpu.architecture / 10, gpu.architecture % 10);
}

/// Returns the number of visible GPUs, or throws if there is none. It creates no CUDA context, and
/// without a driver it only looks for the driver's library.
int count_gpus() {
  int driver = 0;
  if (watched<cudaDriverGetVersion>(&driver) == cudaSuccess && driver == 0) {
    reject(
        "this host has no NVIDIA driver.\n"
        "Use `StrategyOptions::device = DeviceKind::cpu`, or a host with a GPU. In a container, "
        "pass the GPUs in.");
  }
  int count = 0;
  const cudaError_t status = watched<cudaGetDeviceCount>(&count);
  if (status == cudaSuccess && count > 0) return count;
  static_cast<void>(cudaGetLastError());
  if (status == cudaErrorInsufficientDriver) {
    reject(
        "the NVIDIA driver supports CUDA {}, and this build needs {}.\n"
        "Update the driver, build with an older CUDA Toolkit, or use "
        "`StrategyOptions::device = DeviceKind::cpu`.",
        version_text(driver), version_text(CUDART_VERSION));
  }
  if (status == cudaSuccess || status == cudaErrorNoDevice) {
    reject(
        "this process can see no GPU.\n"
        "Check nvidia-smi and CUDA_VISIBLE_DEVICES, ask SLURM for GPUs, or use "
        "`StrategyOptions::device = DeviceKind::cpu`.");
  }
  reject(
      "the NVIDIA driver does not start: {}.\nCheck nvidia-smi, or use "
      "`StrategyOptions::device = DeviceKind::cpu`.",
      cudaGetErrorString(status));
}

Gpu inspect(int index) {
  cudaDeviceProp found{};
  check(watched<cudaGetDeviceProperties>(&found, index), "asking about a GPU");
  return {index, found.name, uuid_text(found.uuid), 10 * found.major + found.minor};
}

std::string not_built_for(const Gpu& gpu) {
  return fmt::format(
      "this build has no code for {}.\n"
      "Build with -Dgpu_archs={}, hide that GPU with CUDA_VISIBLE_DEVICES, or use "
      "`StrategyOptions::device = DeviceKind::cpu`.",
      describe(gpu), gpu.architecture);
}

}  // namespace

bool can_run(int architecture, std::span<const int> built) {
  return architecture >= built.back() || std::ranges::any_of(built, [=](int target) {
           return target / 10 == architecture / 10 && target <= architecture;
         });
}

std::optional<std::string> why_unavailable() {
  try {
    const int count = count_gpus();
    for (int index = 0; index < count; ++index) {
      if (can_run(inspect(index).architecture, built_for)) return std::nullopt;
    }
    return not_built_for(inspect(0));
  } catch (const Error& error) {
    return error.what();
  }
}

std::string cuda_versions() {
  int driver = 0;
  int runtime = 0;
  check(watched<cudaDriverGetVersion>(&driver), "asking for the driver's version");
  check(watched<cudaRuntimeGetVersion>(&runtime), "asking for the runtime's version");
  return fmt::format("a driver for CUDA {}, the runtime of CUDA {}", version_text(driver),
                     version_text(runtime));
}

Gpu open_gpu(int local_rank, Precision precision) {
  Gpu gpu = inspect(local_rank % count_gpus());
  if (precision != Precision::fp32 && gpu.architecture < ampere) {
    reject(
        "{} has neither tf32 nor bf16, which came with 8.0.\nUse "
        "`StrategyOptions::precision = Precision::fp32`.",
        describe(gpu));
  }
  if (!can_run(gpu.architecture, built_for)) throw InputError(not_built_for(gpu));

  // The first call for a GPU starts it, and compiles all PTX unless CUDA loads code lazily.
  const BlockingCall call("the start of the GPU", may_compile);
  const cudaError_t status = cudaSetDevice(gpu.index);
  if (status == cudaSuccess) return gpu;
  static_cast<void>(cudaGetLastError());
  reject(
      "{} {}: {}.\nEnd the programs that nvidia-smi shows on it, or choose another with "
      "CUDA_VISIBLE_DEVICES.",
      describe(gpu),
      status == cudaErrorMemoryAllocation ? "has too little free memory" : "does not start",
      cudaGetErrorString(status));
}

}  // namespace lockstep::cuda
