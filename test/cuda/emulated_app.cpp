// train_app on the emulated GPU, for doctor_test.py. $FAULTS plants faults in cases of the doctor,
// as in "operations/nan/fp32=crash host/libraries=hang". Two words are no faults: "delayed" gives
// the case a delayed device, and "threads" also runs its ranks as threads, which the fake NCCL
// needs.
#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

#include <unistd.h>

#include <lockstep/app/app.hpp>

#include "app/doctor/cases.hpp"
#include "core/fail.hpp"
#include "cuda/check_rig.hpp"
#include "cuda/cuda_device.hpp"
#include "device/delayed_device.hpp"
#include "emulator.hpp"
#include "runtime/modules.hpp"

namespace lockstep {
namespace {

std::string planted;

/// Leaves a file with the process's id. A stopped process has no watchdog, so only the doctor can
/// end it.
void hang() {
  std::ofstream(fmt::format("hung-{}", getpid())).close();
  while (std::raise(SIGSTOP) == 0) {
  }
}

/// Has the stream scale a kernel's result of f32, on each run that `strikes`. A graph keeps this.
void spoil_when(const Launch& launch, const Operands& operands,
                const std::function<bool()>& strikes, float factor = 1.25F) {
  const std::span result(launch.output(0), operands.outputs[0].shape.elements());
  const auto spoil = [=] {
    if (!strikes()) return;
    for (float& value : result) value *= factor;
  };
  if (emulator::enqueue(static_cast<cudaStream_t>(launch.stream), spoil) != cudaSuccess)
    fail("cannot plant the fault");
}

void damage(const Launch& launch, const Operands& operands) {
  if (planted == "crash") {
    static_cast<void>(std::raise(SIGSEGV));
  } else if (planted == "kernel") {
    spoil_when(launch, operands, [] { return true; });
  } else if (planted == "full-batch") {
    // The check of each kernel against the CPU takes at most 8 examples.
    spoil_when(launch, operands, [rows = operands.outputs[0].shape[0]] { return rows > 8; });
  } else if (planted == "replay") {
    spoil_when(launch, operands, [runs = std::make_shared<int>()] { return ++*runs > 2; });
  } else if (planted == "one-layer") {
    const bool strikes =
        operands.inputs[0].shape[0] > 8 && operands.outputs[0].shape.elements() == 16L * 16 * 3 * 3;
    spoil_when(
        launch, operands, [=] { return strikes; }, 0);
  } else {
    fail("there is no fault {}", planted);
  }
}

std::unique_ptr<Device> make_faulty_device(int local_rank, Precision precision) {
  if (planted == "hang") hang();
  if (planted == "delayed" || planted == "threads") {
    return test::make_delayed_device(
        {.identity = std::to_string(local_rank), .kind = DeviceKind::cuda});
  }
  std::unique_ptr<Device> sound = cuda::make_device(local_rank, precision);
  if (planted.empty()) return sound;
  const auto strikes =
      planted == "one-layer" ? test::is<kernels::ConvBackwardWeights> : test::is<kernels::Linear>;
  return test::with_fault(std::move(sound), {strikes, damage});
}

void run_case_on_threads(const std::string& name) {
  run_on_threads(2, [&](Communicator& ranks) {
    app::checks::run_case(ranks, name, {.device = DeviceKind::cuda, .threads = 1});
  });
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
  if (lockstep::planted != "threads") return lockstep::app::main(argc, argv);
  lockstep::run_case_on_threads(words.back());
}
