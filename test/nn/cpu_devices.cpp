// The layer checks run on the CPU in this program.
#include "cpu/cpu_device.hpp"
#include "device/rig.hpp"

namespace lockstep::test {

std::vector<std::unique_ptr<Device>> devices_under_test() {
  std::vector<std::unique_ptr<Device>> devices;
  devices.push_back(cpu::make_device(1));
  return devices;
}

}  // namespace lockstep::test
