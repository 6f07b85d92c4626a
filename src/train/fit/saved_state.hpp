// A run's state as its manifests hold it, under "state".
#pragma once

#include <lockstep/data/sampler.hpp>

#include "train/checkpoints/files.hpp"
#include "train/fit/state.hpp"

namespace lockstep {

Json save_state(const FitState& state);

/// Sets what a checkpoint keeps. Throws InputError if the position does not fit the sampler.
void restore_state(const Json& saved, const data::Sampler& sampler, FitState& state);

}  // namespace lockstep
