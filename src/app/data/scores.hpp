// What `eval` says of each class or label, beside the model's own metrics.
#pragma once

#include <cstdint>

#include <nlohmann/json_fwd.hpp>

#include <lockstep/train/predictor.hpp>

#include "app/data/answers.hpp"

namespace lockstep::app {

/// An object with "classes", which has each one's examples, recall and precision by its name. Under
/// mse it has "labels" with each one's mae, where a table has several. It is empty for other
/// models. All ranks call it together.
nlohmann::ordered_json score_outputs(Communicator& communicator, Predictor& predictor,
                                     const data::Dataset& dataset, std::int64_t batch_size,
                                     const Meaning& meaning);

}  // namespace lockstep::app
