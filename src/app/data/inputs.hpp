// Opens the data that the options name. All ranks make each call together, and it throws InputError
// for whatever is wrong with the data.
#pragma once

#include <memory>
#include <optional>

#include <lockstep/data/annotated.hpp>
#include <lockstep/data/datasets.hpp>

#include "app/resolve.hpp"

namespace lockstep::app {

/// The training and validation sets.
data::Split open_data(const Resolved& resolved, Communicator& communicator);

/// The validation set that the options give, or else all of --data. `trained` is a run's encoding.
data::Dataset open_for_evaluation(const Resolved& resolved, Communicator& communicator,
                                  const std::optional<data::Encoding>& trained);

struct Questions {
  data::Dataset dataset;
  /// What goes beside each answer. It may be null.
  std::shared_ptr<const data::Annotated> annotated;
};

/// The examples of --data, which need no labels; of data that brings a test set, that.
Questions open_for_prediction(const Resolved& resolved, Communicator& communicator,
                              const std::optional<data::Encoding>& trained);

}  // namespace lockstep::app
