// The runs of train_app, in a program of your own. lockstep.hpp does not include it.
#pragma once

#include <filesystem>
#include <vector>

#include <lockstep/app/app.hpp>
#include <lockstep/core/api.hpp>
#include <lockstep/train/local_predictor.hpp>

namespace lockstep::app {

/// Loads the model and the preprocessing of a run, or its last checkpoint if it has not finished.
/// If `app::main` was given `models`, give them here too. It needs no MPI, and throws InputError.
LOCKSTEP_API LocalPredictor load_run(const std::filesystem::path& folder,
                                     const LocalOptions& options = {},
                                     const std::vector<OwnModel>& models = {});

}  // namespace lockstep::app
