#pragma once

#include <memory>
#include <vector>

#include "device/rig.hpp"

namespace lockstep::test {

/// The devices under test, made once for all cases, since a GPU's libraries are slow to start. They
/// are never destroyed: at exit, those libraries may be gone first.
inline const std::vector<std::unique_ptr<Device>>& shared_devices() {
  static const auto* const devices = new auto(devices_under_test());
  return *devices;
}

}  // namespace lockstep::test
