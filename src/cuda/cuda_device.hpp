#pragma once

#include <memory>
#include <optional>
#include <string>

#include "device/device.hpp"

namespace lockstep::cuda {

/// Why this process can use no GPU, and the remedy; nothing if it can use one.
std::optional<std::string> why_unavailable();

/// The GPU of the rank that is number `local_rank` on its host: the ranks take turns among the GPUs
/// that they can see, which under SLURM may be one each. Throws InputError if it cannot be used.
std::unique_ptr<Device> make_device(int local_rank, Precision precision);

}  // namespace lockstep::cuda
