#pragma once

#include <memory>

#include "device/device.hpp"

namespace lockstep::cpu {

/// A device whose kernels run on the calling thread and `threads - 1` more.
std::unique_ptr<Device> make_device(int threads, Precision precision = Precision::fp32);

}  // namespace lockstep::cpu
