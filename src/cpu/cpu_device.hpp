#pragma once

#include <memory>
#include <optional>
#include <string>

#include "device/device.hpp"

namespace lockstep::cpu {

/// A device whose kernels run on the calling thread and `threads - 1` more.
std::unique_ptr<Device> make_device(int threads);

/// Why this process leaves its processor's AMX unused, if that has failed its check.
std::optional<std::string> amx_fault();

/// A code for the instruction set that oneDNN picks at run time on this processor.
int library_instructions();

}  // namespace lockstep::cpu
