// Runs the conformance suite on the module that LOCKSTEP_CPU_MODULE names, loaded as a job loads
// it.
#include <algorithm>
#include <cstdlib>
#include <string>

#include <lockstep/core/error.hpp>

#include "device/rig.hpp"
#include "runtime/cpu_choice.hpp"
#include "runtime/modules.hpp"
#include "support/catch.hpp"

namespace lockstep::test {
namespace {

std::string forced_name() {
  const char* const name = std::getenv("LOCKSTEP_CPU_MODULE");  // NOLINT(concurrency-mt-unsafe)
  return name != nullptr ? name : "";
}

const CpuModule& module_under_test() {
  for (const BuiltModule& module : built_modules()) {
    if (module.name == forced_name() && !module.missing.empty()) {
      skip("this processor lacks " + std::string(module.missing.front()));
    }
  }
  return own_cpu_module();
}

}  // namespace

std::vector<std::unique_ptr<Device>> devices_under_test() {
  const CpuModule& module = module_under_test();
  std::vector<std::unique_ptr<Device>> devices;
  devices.push_back(module.make_device(1, Precision::fp32));
  devices.push_back(module.make_device(3, Precision::fp32));
  if (module.has_bf16()) devices.push_back(module.make_device(3, Precision::bf16));
  return devices;
}

TEST_CASE("The device has the name of the module that was forced", "[modules]") {
  CHECK_THAT(module_under_test().make_device(1, Precision::fp32)->description(),
             Catch::StartsWith("cpu (" + forced_name()));
}

TEST_CASE("A module's errors keep their types", "[modules]") {
  const CpuModule& module = module_under_test();
  CHECK_THROWS_AS(module.make_device(0, Precision::fp32), InputError);
  CHECK_THROWS_AS(module.make_device(1, Precision::fp32)->make_stream()->capture({}), Error);
}

}  // namespace lockstep::test
