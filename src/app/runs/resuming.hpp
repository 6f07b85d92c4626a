// What train_app adds to `fit`, so that the same command goes on with a run.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include <lockstep/train/fit.hpp>

#include "app/resolve.hpp"

namespace lockstep::app {

/// Throws InputError for a --checkpoint-every that is neither steps nor a duration.
CheckpointOptions checkpoint_options(const Settings& settings);

/// Throws InputError for a --monitor that the model does not report.
Monitor monitor_of(const Settings& settings);

/// The options that must not change, under their own names.
std::vector<Setting> fixed_settings(const Resolved& resolved);

/// Whether --out holds trained weights to go on from. All ranks call it together.
bool has_progress(Communicator& communicator, const Settings& settings);

/// Whether --init no longer exists, which a run with progress can bear. All ranks call it together.
bool is_init_gone(Communicator& communicator, const Settings& settings);

/// The command line for a shell, with `out` as its --out if it had none.
std::string resume_command(const CommandLine& line, const Settings& settings,
                           const std::filesystem::path& out);

}  // namespace lockstep::app
