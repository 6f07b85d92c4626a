// What a `Trainer` calls to start a loop, and the checks that come first. All ranks make each call
// together.
#pragma once

#include <cstdint>
#include <string>

#include <lockstep/train/trainer.hpp>

#include "runtime/settings.hpp"
#include "step/train_step.hpp"

namespace lockstep {

/// This is `Trainer::fit`. `epochs_drawn` counts the epochs whose shuffle and dropout earlier calls
/// have used, so that each call gets its own.
FitResult run_fit(Trainer& trainer, TrainStep& step, const data::Dataset& dataset,
                  const FitOptions& options, std::int64_t& epochs_drawn);

struct FitPlan {
  SettingsTable settings;
  data::Sampler sampler;
};

/// Throws InputError unless the options make sense, the data fits the model, and all ranks were
/// given the same. It writes no file, and prints what the run will be.
FitPlan preflight(Trainer& trainer, const TrainStep& step, const data::Dataset& dataset,
                  const FitOptions& options);

/// The same for a loop of the user's own. It returns the sampler.
data::Sampler preflight(Trainer& trainer, const data::Dataset& dataset, const LoopOptions& options);

// The declarations of the settings. They throw InputError for a value that is out of bounds.
void declare_settings(SettingsTable& table, const optim::Optimizer& optimizer,
                      const TrainerOptions& options);
void declare_settings(SettingsTable& table, const TrainStep& step, const FitOptions& options);
void declare_settings(SettingsTable& table, const LoopOptions& options);

/// A table of the layers with their output shapes and parameters, and a line with the total. A deep
/// model's layers are grouped by the first parts of their names.
std::string summarize_model(const Program& program);

}  // namespace lockstep
