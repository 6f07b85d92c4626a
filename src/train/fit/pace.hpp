#pragma once

#include <memory>

#include "train/fit/observer.hpp"
#include "train/fit/steps.hpp"

namespace lockstep {

/// Whether the host can tell a rank's own work from its wait for the others.
bool can_time_ranks(const Strategy& strategy);

/// Compares the ranks' speeds. With `balance` it divides the batch by them. Without, it names a
/// rank that is consistently slow, once, as soon as that shows. It reads what the timer has
/// measured.
std::unique_ptr<FitObserver> watch_pace(const Trainer& trainer, Steps& steps, bool balance);

}  // namespace lockstep
