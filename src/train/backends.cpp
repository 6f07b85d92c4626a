// The one file that names the concrete back ends.
#include "train/backends.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "cpu/cpu_device.hpp"
#include "cuda/cuda_device.hpp"
#include "train/agreement.hpp"
#include "train/build_id.hpp"

namespace lockstep {
namespace {

/// As asked for, or else GPUs if every rank has one and none was asked to do without.
DeviceKind choose_kind(Communicator& communicator, std::optional<DeviceKind> asked,
                       std::vector<std::string>& notices) {
  const std::vector<std::string> obstacles =
      communicator.all_gather_text(asked == DeviceKind::cpu ? "it was given --device cpu"
                                                            : cuda::why_unavailable().value_or(""));
  if (asked) return *asked;
  if (cuda::build_leaves_gpu_idle()) {
    notices.push_back(
        fmt::format("{} has a GPU, but this build of Lockstep has no CUDA back end. Build it with "
                    "scripts/setup -Dcuda=enabled, or say --device cpu",
                    communicator.hosts()[communicator.rank()]));
  }
  const auto first = std::ranges::find_if_not(obstacles, &std::string::empty);
  if (first == obstacles.end()) return DeviceKind::cuda;
  if (std::ranges::any_of(obstacles, &std::string::empty)) {
    const auto rank = first - obstacles.begin();
    notices.push_back(
        fmt::format("ranks use CPUs unless given --device cuda, since rank {} ({}) has no GPU: {}",
                    rank, communicator.hosts()[rank], *first));
  }
  return DeviceKind::cpu;
}

/// Among the ranks of this host that use the same kind of device.
int local_rank(Communicator& communicator, DeviceKind kind) {
  const std::string own =
      fmt::format("{} {}", communicator.hosts()[communicator.rank()], static_cast<int>(kind));
  const std::vector<std::string> all = communicator.all_gather_text(own);
  return static_cast<int>(std::count(all.begin(), all.begin() + communicator.rank(), own));
}

/// One line for the job, however many ranks it concerns.
void note_amx_faults(Communicator& communicator, DeviceKind kind,
                     std::vector<std::string>& notices) {
  const std::vector<std::string> faults =
      communicator.all_gather_text(kind == DeviceKind::cpu ? cpu::amx_fault().value_or("") : "");
  const auto first = std::ranges::find_if_not(faults, &std::string::empty);
  if (first == faults.end()) return;
  notices.push_back(
      fmt::format("AMX failed its check, and is off for {}: on {}, {}",
                  plural(std::ssize(faults) - std::ranges::count(faults, ""), "rank"),
                  name_of_rank(communicator, static_cast<int>(first - faults.begin())), *first));
}

/// All that decides how a rank rounds. Two builds may fuse other multiplications with their
/// additions, also for one instruction set.
std::string arithmetic_of(const Device& device) {
  return fmt::format("{} {} {}", device.description(), build_id(),
                     device.kind() == DeviceKind::cpu ? cpu::library_instructions() : 0);
}

bool all_give(Communicator& communicator, const std::string& text) {
  return std::ranges::count(communicator.all_gather_text(text), text) == communicator.size();
}

}  // namespace

std::string name_of(Precision precision) {
  return std::array{"fp32", "tf32", "bf16"}.at(static_cast<std::size_t>(precision));
}

std::unique_ptr<Device> open_device(DeviceKind kind, int gpu, Precision precision, int threads) {
  if (gpu < 0) reject("there is no GPU number {}", gpu);
  if (kind == DeviceKind::cuda) return cuda::make_device(gpu, precision);
  if (precision != Precision::fp32) {
    reject("{} needs a GPU, and this job runs on CPUs.\nUse --precision fp32, or --device cuda.",
           name_of(precision));
  }
  return cpu::make_device(threads);
}

Backend open_backend(Communicator& communicator, const StrategyOptions& options, int threads) {
  require_agreement(communicator, {{"the precision", name_of(options.precision)}});
  std::vector<std::string> notices;
  const DeviceKind kind = choose_kind(communicator, options.device, notices);
  note_amx_faults(communicator, kind, notices);
  Backend backend = connect(
      communicator, open_device(kind, local_rank(communicator, kind), options.precision, threads));
  backend.notices.insert(backend.notices.begin(), notices.begin(), notices.end());
  return backend;
}

Backend connect(Communicator& communicator, std::unique_ptr<Device> device) {
  const std::string own = communicator.hosts()[communicator.rank()] + ' ' + device->identity();
  const std::vector<std::string> all = communicator.all_gather_text(own);
  const bool shared = std::set(all.begin(), all.end()).size() < all.size();

  Backend backend{.device = std::move(device),
                  .sharers = static_cast<int>(std::ranges::count(all, own))};
  backend.alike =
      communicator.size() == 1 || all_give(communicator, arithmetic_of(*backend.device));
  const bool asynchronous = backend.device->asynchronous();
  backend.all_asynchronous =
      all_give(communicator, asynchronous ? "behind" : "at once") && asynchronous;
  backend.sums = collectives::make_device_collectives(communicator, *backend.device, {shared},
                                                      backend.notices);
  return backend;
}

}  // namespace lockstep
