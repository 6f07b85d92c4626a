// Chooses among the CPU's modules.
#pragma once

#include <lockstep/collectives/communicator.hpp>

#include "device/module.hpp"

namespace lockstep {

/// The module that LOCKSTEP_CPU_MODULE names, or else the fastest that this processor supports.
const CpuModule& own_cpu_module();

/// The fastest module that all ranks can use, without the extensions that only some of them have.
/// All ranks call it together.
const CpuModule& common_cpu_module(Communicator& communicator);

}  // namespace lockstep
