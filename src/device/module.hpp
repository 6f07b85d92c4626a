// What a back end offers the library. Each is built as a *module*: a shared object that exports one
// of these tables and nothing else. Both sides come from one build, so C++ types and exceptions
// pass between them.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include <lockstep/core/api.hpp>

#include "core/blocking_call.hpp"
#include "device/device.hpp"

namespace lockstep {

/// The CPU's kernels for one instruction set.
struct CpuModule {
  /// A device whose kernels run on the calling thread and `threads - 1` more.
  std::unique_ptr<Device> (*make_device)(int threads, Precision precision);
  /// Whether the module has fast bf16 on this processor.
  bool (*has_bf16)();
  /// Why this process leaves its processor's AMX unused, if that has failed its check.
  std::optional<std::string> (*amx_fault)();
  /// A code for the instruction set that oneDNN picks at run time on this processor.
  int (*library_instructions)();

  /// Where this text is equal, the module and oneDNN pick the same extensions, such as AMX.
  std::string (*extensions)();
  /// Keeps the module and oneDNN to the module's own instruction set. It lasts for the process, and
  /// takes effect only before the first call of any entry above `extensions`.
  void (*forgo_extensions)();
};

struct CudaModule {
  /// Why this process can use no GPU, and the remedy; nothing if it can use one.
  std::optional<std::string> (*why_unavailable)();
  /// The GPU of the rank that is number `local_rank` on its host.
  std::unique_ptr<Device> (*make_device)(int local_rank, Precision precision);
  /// The module's own `BlockingCall::use_list`.
  void (*use_call_list)(BlockingCall::List& shared);
};

inline constexpr const char* built_without_cuda =
    "this build of Lockstep has no CUDA back end.\n"
    "Use `StrategyOptions::device = DeviceKind::cpu`, or build it with CUDA: "
    "scripts/setup -Dcuda=enabled";

extern "C" {
LOCKSTEP_API extern const CpuModule lockstep_cpu_module;
LOCKSTEP_API extern const CudaModule lockstep_cuda_module;
}

}  // namespace lockstep
