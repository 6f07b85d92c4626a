// This is the one file that names the concrete back ends.
#include "runtime/backends.hpp"

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "cpu/cpu_device.hpp"
#include "cuda/cuda_device.hpp"
#include "runtime/agreement.hpp"
#include "runtime/settings.hpp"

namespace lockstep {
namespace {

/// The kind that was asked for, or else GPUs if every rank has one and none was told to do without.
DeviceKind choose_kind(Communicator& communicator, std::optional<DeviceKind> asked,
                       std::vector<std::string>& notices) {
  const std::optional<RankMessage> obstacle =
      first_message(communicator, asked == DeviceKind::cpu
                                      ? "it was given `StrategyOptions::device = DeviceKind::cpu`"
                                      : cuda::why_unavailable().value_or(""));
  if (asked) return *asked;
  if (cuda::build_leaves_gpu_idle()) {
    notices.push_back(fmt::format(
        "{} has a GPU, but this build of Lockstep has no CUDA back end. Build it with "
        "scripts/setup -Dcuda=enabled, or say `StrategyOptions::device = DeviceKind::cpu`",
        communicator.hosts()[communicator.rank()]));
  }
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
int local_rank(Communicator& communicator, DeviceKind kind) {
  const std::vector<DeviceKind> kinds = all_gather_value(communicator, kind);
  const std::vector<std::string>& hosts = communicator.hosts();
  int before = 0;
  for (int rank = 0; rank < communicator.rank(); ++rank) {
    before += kinds[rank] == kind && hosts[rank] == hosts[communicator.rank()] ? 1 : 0;
  }
  return before;
}

}  // namespace

std::string name_of(Precision precision) {
  return name_in(std::array{"fp32", "tf32", "bf16"}, precision);
}

std::unique_ptr<Device> open_device(DeviceKind kind, int gpu, Precision precision, int threads) {
  if (gpu < 0) reject("there is no GPU number {}", gpu);
  if (kind == DeviceKind::cuda) return cuda::make_device(gpu, precision);
  if (precision != Precision::fp32) {
    reject(
        "{} needs a GPU, and this job runs on CPUs.\nUse `StrategyOptions::precision = "
        "Precision::fp32`, or `StrategyOptions::device = DeviceKind::cuda`.",
        name_of(precision));
  }
  return cpu::make_device(threads);
}

std::unique_ptr<Device> choose_device(Communicator& communicator, const StrategyOptions& options,
                                      int threads, std::vector<std::string>& notices) {
  const DeviceKind kind = choose_kind(communicator, options.device, notices);
  const std::string amx_fault = kind == DeviceKind::cpu ? cpu::amx_fault().value_or("") : "";
  if (const std::optional<RankMessage> fault = first_message(communicator, amx_fault)) {
    notices.push_back(fmt::format("AMX failed its check, and is off for {}: on {}, {}",
                                  plural(fault->senders, "rank"),
                                  name_of_rank(communicator.hosts(), fault->rank), fault->text));
  }
  return open_device(kind, local_rank(communicator, kind), options.precision, threads);
}

/// The build is part of it, since two builds for one instruction set may still fuse different
/// multiplications with their additions.
std::string arithmetic_of(const Device& device) {
  return fmt::format("{} {} {}", device.description(), build_id(),
                     device.kind() == DeviceKind::cpu ? cpu::library_instructions() : 0);
}

}  // namespace lockstep
