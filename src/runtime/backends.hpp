// Chooses and opens a rank's device.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include <lockstep/train/strategy.hpp>

#include "device/device.hpp"

namespace lockstep {

/// Such as "bf16".
std::string name_of(Precision precision);

/// This rank alone. The number of a GPU counts modulo the GPUs that the process sees. A CPU without
/// fast bf16 computes in fp32.
std::unique_ptr<Device> open_device(DeviceKind kind, int gpu, Precision precision, int threads);

/// Opens the device that this rank was asked for, or else the best that all ranks have, and adds
/// what the user should know to `notices`. All ranks call it together.
std::unique_ptr<Device> choose_device(Communicator& communicator, const StrategyOptions& options,
                                      int threads, std::vector<std::string>& notices);

/// Whether every rank has a CPU in fp32 that multiplies bf16 faster. All ranks call it together.
bool would_gain_from_bf16(Communicator& communicator, const Device& device);

/// Two ranks round alike if this text is the same on both.
std::string arithmetic_of(const Device& device);

}  // namespace lockstep
