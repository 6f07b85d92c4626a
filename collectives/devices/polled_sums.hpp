// Sums of device memory over the communicator's own transport, for two ranks or more. The host
// drives them, so `sum` and `join` block it, and no stream can capture them.
#pragma once

#include <cstdint>
#include <memory>

#include "collectives/device_collectives.hpp"

namespace lockstep::collectives {

/// It takes far longer to copy than to enqueue, and still cuts a bucket into several.
constexpr std::int64_t default_chunk_bytes = 1 << 20;

/// Through pinned memory, in chunks of `chunk_bytes`, a multiple of 8.
std::unique_ptr<DeviceCollectives> make_staged_sums(Communicator& communicator, Device& device,
                                                    std::int64_t chunk_bytes = default_chunk_bytes);

/// In place, for a transport that reads and writes the device's memory.
std::unique_ptr<DeviceCollectives> make_direct_sums(Communicator& communicator, Device& device);

}  // namespace lockstep::collectives
