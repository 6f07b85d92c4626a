#pragma once

#include <memory>

#include <lockstep/data/sampler.hpp>
#include <lockstep/train/trainer.hpp>

#include "train/fit/bad_examples.hpp"
#include "train/fit/run_folder.hpp"
#include "train/fit/state.hpp"

namespace lockstep {

struct OpenRun {
  /// Only rank 0 has it, and only if the options name one.
  std::unique_ptr<RunFolder> folder;
  FitState state;
  /// Nothing is left to do, and nothing in the folder has been changed.
  bool was_finished = false;
};

/// Starts a run, or brings the trainer and the bad examples to where the run's folder stands. All
/// ranks call it together. If it throws InputError, a run in the folder is as it was. A new run
/// draws its shuffle and dropout from `first_epoch` on.
OpenRun open_run(Trainer& trainer, const data::Source& source, const data::Sampler& sampler,
                 const FitOptions& options, BadExamples& bad_examples, std::int64_t first_epoch);

}  // namespace lockstep
