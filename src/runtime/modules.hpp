// The back ends of this build. The library loads them (module_loader.cpp). Tests and benchmarks,
// which may replace parts of one, link them instead (linked_modules.cpp).
#pragma once

#include <string_view>
#include <vector>

#include "device/module.hpp"

namespace lockstep {

struct BuiltModule {
  /// Such as "avx2" or "cuda".
  std::string_view name;
  /// What the linker gave it, in hexadecimal.
  std::string_view build_id;
  /// The instructions that it needs and this processor lacks.
  std::vector<std::string_view> missing;
};

/// The CPU's modules, the fastest first, and then CUDA's. The build generates the library's list.
std::vector<BuiltModule> built_modules();

// A module stays until the process ends. These throw InputError if it cannot be loaded.

/// The processor must lack none of its instructions.
const CpuModule& load_cpu_module(const BuiltModule& module);
const CudaModule& load_cuda_module();

}  // namespace lockstep
