// Runs the conformance suite, the checks of the layers and device_test.cpp on a real GPU.
#include "cuda/cuda_device.hpp"
#include "device/rig.hpp"
#include "support/catch.hpp"

namespace lockstep::test {

std::vector<std::unique_ptr<Device>> devices_under_test() {
  if (const auto reason = cuda::why_unavailable()) skip(*reason);
  std::vector<std::unique_ptr<Device>> devices;
  for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::bf16})
    devices.push_back(cuda::make_device(0, precision));
  return devices;
}

}  // namespace lockstep::test
