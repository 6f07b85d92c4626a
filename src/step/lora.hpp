#pragma once

#include <lockstep/train/lora.hpp>

#include "graph/program.hpp"

namespace lockstep {

/// Throws InputError for options that make no sense.
Adapters adapters_of(const LoraOptions& options);

}  // namespace lockstep
