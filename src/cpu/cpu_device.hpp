#pragma once

#include <memory>

#include "device/device.hpp"

namespace lockstep::cpu {

/// A device whose kernels run on the calling thread and `threads - 1` more.
std::unique_ptr<Device> make_device(int threads);

/// Stands for the instructions that oneDNN picks on this processor, as the program runs.
int library_instructions();

}  // namespace lockstep::cpu
