#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/shape.hpp>
#include <lockstep/graph/value.hpp>

namespace lockstep::models {

enum class Loss : std::uint8_t { cross_entropy, mse, bce, mae, huber };

/// What a built-in model is trained to do with its output.
struct Objective {
  Loss loss = Loss::cross_entropy;
  /// Only cross-entropy uses it.
  float label_smoothing = 0;
  /// For standardized labels: the `data::Target::scale` of each label, or of each channel of a
  /// field, so that mae is reported in the labels' own units.
  std::vector<float> label_scales = {};
  /// For cross-entropy: one for each class, or none.
  std::vector<float> class_weights = {};
  /// The shape of one example's labels, if they are a field. For cross-entropy the output is then
  /// [classes, field...], or else [field..., classes]. For other losses it is given this shape, and
  /// must be flat or differ only in axes of size 1.
  std::optional<Shape> label_shape = {};
  /// Whether a label that is a NaN counts for nothing. A class below 0 never counts.
  bool masked = false;
};

/// Ends a model: names `output` "logits", adds the input "label", and sets the loss and metrics.
///
///   cross_entropy    labels i32, one per row   accuracy, and top5 with more than five classes;
///                                              with several rows an example, also perplexity;
///                                              on a field, accuracy alone
///   mse, mae, huber  labels f32, as `output`   mae
///   bce              labels f32, as `output`   accuracy
LOCKSTEP_API void add_objective(Value output, const Objective& objective);

}  // namespace lockstep::models
