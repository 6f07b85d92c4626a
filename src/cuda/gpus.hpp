// Finds GPUs, and says why one cannot be used.
#pragma once

#include <span>
#include <string>

#include <lockstep/device/kernel.hpp>

namespace lockstep::cuda {

struct Gpu {
  /// The GPU's number among those that this process can see.
  int index = 0;
  std::string name;
  /// The UUID, as nvidia-smi -L prints it.
  std::string uuid;
  /// Ten times the compute capability.
  int architecture = 0;
};

/// Whether a GPU can run a build with machine code for `built`, and PTX for the last of those.
bool can_run(int architecture, std::span<const int> built);

/// Such as "a driver for CUDA 13.1, the runtime of CUDA 13.0".
std::string cuda_versions();

/// Chooses as `make_device` says, and makes that GPU current. Throws InputError if it is no use.
Gpu open_gpu(int local_rank, Precision precision);

}  // namespace lockstep::cuda
