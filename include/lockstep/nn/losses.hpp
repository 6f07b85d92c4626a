// Losses and metrics. Each returns a tally, a sum and a count, for Graph::minimize or
// Graph::metric.
#pragma once

#include <cstdint>

#include <lockstep/core/api.hpp>
#include <lockstep/graph/graph.hpp>

namespace lockstep::nn {

/// Softmax cross-entropy over the last dimension of `logits`. A label below 0 is ignored.
LOCKSTEP_API Value cross_entropy(Value logits, Value labels, float label_smoothing = 0);

/// The mean squared error over all elements.
LOCKSTEP_API Value mse(Value predictions, Value targets);

/// The mean absolute error over all elements.
LOCKSTEP_API Value mae(Value predictions, Value targets);

/// Binary cross-entropy of each logit with its target, which is from 0 to 1.
LOCKSTEP_API Value bce(Value logits, Value targets);

/// How often a logit is positive exactly where its target is above one half.
LOCKSTEP_API Value binary_accuracy(Value logits, Value targets);

/// How often the label is among the `top` largest logits.
LOCKSTEP_API Value accuracy(Value logits, Value labels, std::int64_t top = 1);

/// The mean over all elements of `scores`, which makes a loss or a metric of any f32 value.
LOCKSTEP_API Value tally(Value scores);

/// The same, leaving out the elements whose label is below 0. `labels` has the shape of `scores`.
LOCKSTEP_API Value tally(Value scores, Value labels);

}  // namespace lockstep::nn
