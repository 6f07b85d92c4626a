#pragma once

#include <memory>

#include "collectives/device_collectives.hpp"

namespace lockstep::collectives {

/// Sums over NCCL, for two ranks or more: with Lockstep's ring if the communicator's options ask
/// for that, and else with NCCL's all-reduce. The device must be the thread's current GPU. Every
/// recording that holds a sum must be destroyed first, since NCCL waits for that.
std::unique_ptr<DeviceCollectives> make_nccl_sums(Communicator& communicator, Device& device);

}  // namespace lockstep::collectives
