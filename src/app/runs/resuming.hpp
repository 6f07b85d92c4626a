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

/// Whether --init is gone, and the run no longer needs it. All ranks call it together.
bool can_do_without_init(Communicator& communicator, const Settings& settings);

/// The command line for a shell, with `out` as its --out if it had none.
std::string resume_command(const CommandLine& line, const Settings& settings,
                           const std::filesystem::path& out);

}  // namespace lockstep::app
