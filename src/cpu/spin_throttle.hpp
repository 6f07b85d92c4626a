#pragma once

#include "cpu/threads.hpp"

namespace lockstep::cpu {

/// Makes OpenMP's idle threads sleep rather than spin, for as long as other work competes for their
/// cores. Call it between kernels. Most calls only read the clock, and none changes a result.
void throttle_spinning(Threads threads);

}  // namespace lockstep::cpu
