#pragma once

#include <memory>
#include <string>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

#include "train/fit/observer.hpp"

namespace lockstep {

/// Throws InputError for a callback that could never be called. Returns when they are called, in
/// words that ranks can compare.
std::string check_callbacks(const FitOptions& options);

/// Calls the user's callbacks. Where one finishes the run, `evaluators` review that step as the
/// last, unless it has been evaluated.
std::unique_ptr<FitObserver> call_back(Communicator& communicator, const FitOptions& options,
                                       std::vector<FitObserver*> evaluators);

}  // namespace lockstep
