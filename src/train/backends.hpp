#pragma once

#include <memory>
#include <string>
#include <vector>

#include <lockstep/train/strategy.hpp>

#include "collectives/device_collectives.hpp"
#include "device/device.hpp"

namespace lockstep {

/// A rank's device, and how the ranks add up what lies on theirs.
struct Backend {
  std::unique_ptr<Device> device;
  std::unique_ptr<DeviceCollectives> sums;
  /// How many ranks use this device, this one included.
  int sharers = 1;
  std::vector<std::string> notices;
  /// Whether all ranks run one build on one kind of device, and so round alike.
  bool alike = true;
  /// Whether every rank's device runs behind its host.
  bool all_asynchronous = false;
};

/// As --precision spells it.
std::string name_of(Precision precision);

/// This rank alone. The number of a GPU counts modulo those that it sees.
std::unique_ptr<Device> open_device(DeviceKind kind, int gpu, Precision precision, int threads);

/// Opens the device that this rank was asked for, or else the best that all ranks have. All ranks
/// call it together.
Backend open_backend(Communicator& communicator, const StrategyOptions& options, int threads);

/// Finds the ranks that share a device, and the transport between all. All ranks call it together.
Backend connect(Communicator& communicator, std::unique_ptr<Device> device);

}  // namespace lockstep
