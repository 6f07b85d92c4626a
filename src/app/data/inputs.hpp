// Opens the data that the options name. Each call throws InputError for whatever is wrong with it.
#pragma once

#include <lockstep/data/datasets.hpp>

#include "app/resolve.hpp"

namespace lockstep::app {

/// The training and validation sets. All ranks call it together.
data::Split open_data(const Resolved& resolved, Communicator& communicator);

/// The validation set that the options give, or else all of --data. With `only_held_out`, null
/// then.
data::Dataset open_for_evaluation(const Resolved& resolved, bool only_held_out);

/// The examples of --data, which need no labels; of a built-in data set, those for validation.
data::Dataset open_for_prediction(const Resolved& resolved);

}  // namespace lockstep::app
