#include "runtime/backends.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>

#include <dlfcn.h>

#include "core/blocking_call.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"
#include "runtime/agreement.hpp"
#include "runtime/build_id.hpp"
#include "runtime/cpu_choice.hpp"
#include "runtime/modules.hpp"
#include "runtime/settings.hpp"

namespace lockstep {
namespace {

/// Why this process can use no GPU, or an empty text. It loads CUDA only where a GPU is likely.
std::string why_no_gpu(const std::string& host, std::vector<std::string>& notices) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");  // NOLINT(concurrency-mt-unsafe)
  if (visible != nullptr && *visible == '\0') return "CUDA_VISIBLE_DEVICES is empty";
  const BlockingCall call("the loading of NVIDIA's driver");
  // The driver stays loaded, as it would under CUDA's runtime.
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) return "it has no NVIDIA driver";
  try {
    return load_cuda_module().why_unavailable().value_or("");
  } catch (const InputError& error) {
    std::error_code no_gpus;
    if (!std::filesystem::is_empty("/proc/driver/nvidia/gpus", no_gpus) && !no_gpus) {
      notices.push_back(fmt::format("{} has a GPU, but {}", host, error.what()));
    }
    return error.what();
  }
}

/// The kind that was asked for, or else GPUs if every rank has one and none was told to do without.
DeviceKind choose_kind(Communicator& communicator, std::optional<DeviceKind> asked,
                       std::vector<std::string>& notices) {
  std::string own;
  if (asked == DeviceKind::cpu) own = "it was given `StrategyOptions::device = DeviceKind::cpu`";
  if (!asked) own = why_no_gpu(communicator.hosts()[communicator.rank()], notices);
  const std::optional<RankMessage> obstacle = first_message(communicator, own);
  if (asked) return *asked;
  if (!obstacle) return DeviceKind::cuda;
  if (obstacle->senders < communicator.size()) {
    notices.push_back(
        fmt::format("ranks use CPUs unless given `StrategyOptions::device = DeviceKind::cuda`, "
                    "since {} has no GPU: {}",
                    name_of_rank(communicator.hosts(), obstacle->rank), obstacle->text));
  }
  return DeviceKind::cpu;
}

/// This rank's number among the ranks of its host that use the same kind of device.
int local_rank(const Communicator& communicator, const std::vector<DeviceKind>& kinds) {
  const std::vector<std::string>& hosts = communicator.hosts();
  const int own = communicator.rank();
  int before = 0;
  for (int rank = 0; rank < own; ++rank) {
    before += kinds[rank] == kinds[own] && hosts[rank] == hosts[own] ? 1 : 0;
  }
  return before;
}

std::unique_ptr<Device> open_cpu(const CpuModule& module, Precision precision, int threads) {
  if (precision == Precision::tf32) {
    reject(
        "tf32 needs a GPU, and this job runs on CPUs.\nUse `StrategyOptions::precision = "
        "Precision::fp32` or `StrategyOptions::precision = Precision::bf16`, or "
        "`StrategyOptions::device = DeviceKind::cuda`.");
  }
  return module.make_device(threads, module.has_bf16() ? precision : Precision::fp32);
}

}  // namespace

std::string name_of(Precision precision) {
  return name_in(std::array{"fp32", "tf32", "bf16"}, precision);
}

std::unique_ptr<Device> open_device(DeviceKind kind, int gpu, Precision precision, int threads) {
  if (gpu < 0) reject("there is no GPU number {}", gpu);
  if (kind == DeviceKind::cpu) return open_cpu(own_cpu_module(), precision, threads);
  return load_cuda_module().make_device(gpu, precision);
}

std::unique_ptr<Device> choose_device(Communicator& communicator, const StrategyOptions& options,
                                      int threads, std::vector<std::string>& notices) {
  const DeviceKind kind = choose_kind(communicator, options.device, notices);
  const std::vector<DeviceKind> kinds = all_gather_value(communicator, kind);
  const CpuModule* cpu = nullptr;
  if (options.same_kernels && std::ranges::count(kinds, DeviceKind::cpu) == std::ssize(kinds)) {
    cpu = &common_cpu_module(communicator);
  } else if (kind == DeviceKind::cpu) {
    cpu = &own_cpu_module();
  }
  const std::string amx_fault = cpu != nullptr ? cpu->amx_fault().value_or("") : "";
  if (const std::optional<RankMessage> fault = first_message(communicator, amx_fault)) {
    notices.push_back(fmt::format("AMX failed its check, and is off for {}: on {}, {}",
                                  plural(fault->senders, "rank"),
                                  name_of_rank(communicator.hosts(), fault->rank), fault->text));
  }
  // The ranks run one program, so they have one precision.
  Precision precision = options.precision;
  const bool lacks_bf16 = precision == Precision::bf16 && cpu != nullptr && !cpu->has_bf16();
  if (const auto lack = first_message(communicator, lacks_bf16 ? "has no fast bf16" : "")) {
    notices.push_back(fmt::format("{} {}, so the job computes in fp32",
                                  name_of_rank(communicator.hosts(), lack->rank), lack->text));
    precision = Precision::fp32;
  }
  if (cpu != nullptr) return open_cpu(*cpu, precision, threads);
  return open_device(kind, local_rank(communicator, kinds), precision, threads);
}

bool would_gain_from_bf16(Communicator& communicator, const Device& device) {
  const bool gains = device.kind() == DeviceKind::cpu && device.precision() == Precision::fp32 &&
                     own_cpu_module().has_bf16();
  return std::ranges::count(all_gather_value(communicator, gains ? 1 : 0), 0) == 0;
}

/// The build is part of it, since two builds for one instruction set may still fuse different
/// multiplications with their additions. All modules of a process share one oneDNN.
std::string arithmetic_of(const Device& device) {
  return fmt::format(
      "{} {} {}", device.description(), build_id(),
      device.kind() == DeviceKind::cpu ? own_cpu_module().library_instructions() : 0);
}

}  // namespace lockstep
