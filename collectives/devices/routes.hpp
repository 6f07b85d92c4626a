// The routes that collectives on device memory can take, and the choice among them.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "collectives/device_collectives.hpp"

namespace lockstep::collectives {

/// How a collective on device memory travels.
enum class Route : std::uint8_t { host, local, nccl, direct, staged };

/// All that the choice of a route depends on. It is the same on all ranks.
struct RouteInputs {
  Collective collective = Collective::automatic;
  /// It counts as `cpu` if any rank runs on a CPU.
  DeviceKind kind = DeviceKind::cuda;
  /// Whether the device of any rank runs its streams asynchronously.
  bool asynchronous = true;
  int ranks = 2;
  /// Whether any two ranks use one device.
  bool shared = false;
  /// Whether each rank has an NCCL_HOSTID of its own, so that NCCL cannot tell that they share.
  bool distinct_host_ids = false;
  /// Whether every rank's transport reads and writes a GPU's memory.
  bool reaches_gpus = false;
};

/// Throws InputError if the collective that is asked for cannot run.
Route choose_route(const RouteInputs& job, std::vector<std::string>& notices);

/// A chunk of this size takes far longer to copy than to enqueue, and a bucket still has several.
constexpr std::int64_t default_chunk_bytes = 1 << 20;

// The routes for two ranks or more.

/// Stages the elements through pinned memory, in chunks of `chunk_bytes`, a multiple of 8.
std::unique_ptr<DeviceCollectives> make_staged_collectives(
    Communicator& communicator, Device& device, std::int64_t chunk_bytes = default_chunk_bytes);
/// Works in place, over a transport that reads and writes the device's memory.
std::unique_ptr<DeviceCollectives> make_direct_collectives(Communicator& communicator,
                                                           Device& device);
/// Uses NCCL's all-reduce, or Lockstep's ring over NCCL if the options ask for that. The device
/// must be the thread's current GPU.
std::unique_ptr<DeviceCollectives> make_nccl_collectives(Communicator& communicator,
                                                         Device& device);

}  // namespace lockstep::collectives
