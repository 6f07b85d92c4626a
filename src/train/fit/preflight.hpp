#pragma once

#include <lockstep/data/sampler.hpp>
#include <lockstep/train/trainer.hpp>

namespace lockstep {

/// Throws InputError unless the options make sense, the data fits the model, and all ranks were
/// given the same. All ranks call it together, before anything is written. Says what the run will
/// be, and returns its sampler.
data::Sampler preflight(Trainer& trainer, const data::Dataset& dataset, const FitOptions& options);

}  // namespace lockstep
