#pragma once

#include <cstdint>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/graph/value.hpp>

namespace lockstep::models {

enum class Loss : std::uint8_t { cross_entropy, mse, bce };

/// What a built-in model is trained to do with its output.
struct Objective {
  Loss loss = Loss::cross_entropy;
  /// Only cross-entropy uses it.
  float label_smoothing = 0;
  /// For mse with standardized labels: the `data::Target::scale` of each label, so that mae is
  /// reported in the labels' own units.
  std::vector<float> label_scales = {};
};

/// Ends a model: names `output` "logits", adds the input "label", and sets the loss and metrics.
///
///   cross_entropy  labels i32, one per row   accuracy, and top5 with more than five classes;
///                                            with several rows an example, also perplexity
///   mse            labels f32, as `output`   mae
///   bce            labels f32, as `output`   accuracy
LOCKSTEP_API void add_objective(Value output, const Objective& objective);

}  // namespace lockstep::models
