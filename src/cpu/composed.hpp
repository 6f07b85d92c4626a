// The fused forms that only other devices offer. The CPU composes them from its own kernels, so
// that a GPU's results can be checked against it. They give the bits of the unfused plan.
#pragma once

#include <memory>

#include "device/device.hpp"

namespace lockstep::cpu {

/// Returns null if the CPU's own kernel takes this spec and these operands.
std::unique_ptr<Kernel> compose(const kernels::Spec& spec, const Operands& operands, Device& cpu);

}  // namespace lockstep::cpu
