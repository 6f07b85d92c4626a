#pragma once

#include "cpu/threads.hpp"
#include "device/device.hpp"

namespace lockstep::cpu {

/// What the threads reach together, in the best of a few short tries.
Ceilings measure_ceilings(Threads threads);

}  // namespace lockstep::cpu
