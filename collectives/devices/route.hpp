#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/device/kernel.hpp>

namespace lockstep::collectives {

/// The way that sums of device memory take.
enum class Route : std::uint8_t { host, lone, nccl, direct, staged };

/// All that the route depends on. It is the same on all ranks.
struct Circumstances {
  Collective collective = Collective::automatic;
  /// A CPU if any rank has one.
  DeviceKind kind = DeviceKind::cuda;
  /// Whether any rank's device is.
  bool asynchronous = true;
  int ranks = 2;
  /// Whether any two ranks use one device.
  bool shared = false;
  /// Whether each rank has an NCCL_HOSTID of its own, so that NCCL cannot tell that they share.
  bool disguised = false;
  /// Whether every rank's transport reads and writes a GPU's memory.
  bool reaches_gpus = false;
};

/// Throws InputError if the collective that is asked for cannot run.
Route choose_route(const Circumstances& job, std::vector<std::string>& notices);

}  // namespace lockstep::collectives
