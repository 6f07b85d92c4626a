// train_app on the emulated GPU, for doctor_test.py. $FAULTS plants faults in cases of the doctor,
// as in "operations/nan/fp32=crash host/libraries=hang".
#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

#include <lockstep/app/app.hpp>

#include "core/fail.hpp"
#include "cuda/check_rig.hpp"
#include "cuda/cuda_device.hpp"
#include "emulator.hpp"
#include "runtime/modules.hpp"

namespace lockstep {
namespace {

std::string planted;

/// Has the stream enlarge a kernel's result of f32, on each run that `strikes`. A graph keeps this.
void spoil_when(const Launch& launch, const Operands& operands,
                const std::function<bool()>& strikes) {
  const std::span result(launch.output(0), operands.outputs[0].shape.elements());
  const auto spoil = [=] {
    if (!strikes()) return;
    for (float& value : result) value *= 1.25F;
  };
  if (emulator::enqueue(static_cast<cudaStream_t>(launch.stream), spoil) != cudaSuccess)
    fail("cannot plant the fault");
}

void damage(const Launch& launch, const Operands& operands) {
  // A stopped process has no watchdog, so only the doctor can end it.
  if (planted == "hang" || planted == "crash") {
    static_cast<void>(std::raise(planted == "hang" ? SIGSTOP : SIGSEGV));
  } else if (planted == "kernel") {
    spoil_when(launch, operands, [] { return true; });
  } else if (planted == "full-batch") {
    // The check of each kernel against the CPU takes at most 8 examples.
    spoil_when(launch, operands, [rows = operands.outputs[0].shape[0]] { return rows > 8; });
  } else if (planted == "replay") {
    spoil_when(launch, operands, [runs = std::make_shared<int>()] { return ++*runs > 2; });
  } else {
    fail("there is no fault {}", planted);
  }
}

std::unique_ptr<Device> make_faulty_device(int local_rank, Precision precision) {
  std::unique_ptr<Device> sound = cuda::make_device(local_rank, precision);
  if (planted.empty()) return sound;
  return test::with_fault(std::move(sound), {test::is<kernels::Linear>, damage});
}

}  // namespace

// These take the place of linked_modules.cpp.

std::vector<BuiltModule> built_modules() {
  return {{.name = "linked"}, {.name = "cuda"}};
}

const CpuModule& load_cpu_module(const BuiltModule& /*module*/) {
  return lockstep_cpu_module;
}

const CudaModule& load_cuda_module() {
  static const CudaModule module = [] {
    CudaModule faulty = lockstep_cuda_module;
    faulty.make_device = make_faulty_device;
    return faulty;
  }();
  return module;
}

}  // namespace lockstep

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv, argv + argc);
  const char* const faults = std::getenv("FAULTS");
  std::istringstream entries(faults != nullptr ? faults : "");
  for (std::string entry; entries >> entry;) {
    const std::size_t equals = entry.find('=');
    if (std::ranges::count(words, entry.substr(0, equals)) > 0)
      lockstep::planted = entry.substr(equals + 1);
  }
  if (lockstep::planted == "no-driver") lockstep::emulator::machine().driver_version = 0;
  return lockstep::app::main(argc, argv);
}
