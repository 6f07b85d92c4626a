// Opens the data that the options name. All ranks make each call together, and it throws InputError
// for whatever is wrong with the data.
#pragma once

#include <memory>
#include <optional>

#include <lockstep/data/annotated.hpp>
#include <lockstep/data/datasets.hpp>

#include "app/resolve.hpp"

namespace lockstep::app {

/// What an earlier run settles about the reading of the data.
struct History {
  /// That of the run whose weights are used. Without one, the data gives it.
  std::optional<data::Encoding> encoding;
  /// Whether the data is that run's own, and so was checked when the run began.
  bool resumes = false;
  /// Release 0.1.0 left no validation file out of the training data, and its runs go on alike.
  bool is_from_first_release = false;
};

/// The training and validation sets.
data::Split open_data(const Resolved& resolved, Communicator& communicator, const History& history);

/// The validation set that the options give, or else all of --data.
data::Dataset open_for_evaluation(const Resolved& resolved, Communicator& communicator,
                                  const History& history);

struct Questions {
  data::Dataset dataset;
  /// What goes beside each answer. It may be null.
  std::shared_ptr<const data::Annotated> annotated;
};

/// The examples of --data, which need no labels; of data that brings a test set, that.
Questions open_for_prediction(const Resolved& resolved, Communicator& communicator,
                              const std::optional<data::Encoding>& trained);

}  // namespace lockstep::app
