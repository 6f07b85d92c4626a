// Losses and metrics. Each returns a tally, a sum and a count, for Graph::minimize or
// Graph::metric.
//
// A label below 0 is ignored. One past the last class is refused where it is an input of the model,
// and gives a NaN where it is computed.
//
// `weights` are floats of 0 or more, or booleans (a mask), and broadcast to what they weigh. The
// result is a weighted mean, so its count is their sum. They get no gradient. Where a weight is 0,
// the prediction and the target may be NaN. A weight below 0 gives a NaN.
#pragma once

#include <cstdint>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/graph/graph.hpp>
#include <lockstep/nn/math.hpp>

namespace lockstep::nn {

struct CrossEntropyOptions {
  /// The axis of the classes, such as 0 for a field [classes, height, width].
  int axis = -1;
  float label_smoothing = 0;
  /// One for each class, or none. As in PyTorch, the mean divides by the sum of the labels'
  /// weights.
  std::vector<float> class_weights = {};
  /// They weigh or mask the labels.
  Value weights = {};
};

/// Softmax cross-entropy. The labels (i32) have the shape of `logits` without the axis of the
/// classes. Or they are probabilities of the shape of `logits`, and class weights then leave the
/// count as it is.
LOCKSTEP_API Value cross_entropy(Value logits, Value labels, const CrossEntropyOptions& options);
LOCKSTEP_API Value cross_entropy(Value logits, Value labels, float label_smoothing = 0);

/// How often the label is among the `top` largest logits along the axis.
LOCKSTEP_API Value accuracy(Value logits, Value labels, std::int64_t top = 1, int axis = -1);

/// The mean squared error over all elements.
LOCKSTEP_API Value mse(Value predictions, Value targets, Value weights = {});

/// The mean absolute error over all elements.
LOCKSTEP_API Value mae(Value predictions, Value targets, Value weights = {});

/// Half the squared error up to an error of `delta`, and linear from there.
LOCKSTEP_API Value huber(Value predictions, Value targets, float delta = 1, Value weights = {});

struct BceOptions {
  /// Multiplies the loss of the positive targets. It is a number, or a value that broadcasts.
  Term pos_weight = 1;
  Value weights = {};
};

/// Binary cross-entropy of each logit with its target, which is from 0 to 1.
LOCKSTEP_API Value bce(Value logits, Value targets, const BceOptions& options = {});

/// How often a logit is positive exactly where its target is above one half.
LOCKSTEP_API Value binary_accuracy(Value logits, Value targets, Value weights = {});

/// The Kullback-Leibler divergence from probabilities, or with `log_target` from their logarithms.
/// It is summed over each example, as with PyTorch's reduction "batchmean".
LOCKSTEP_API Value kl_div(Value log_probabilities, Value targets, bool log_target = false);

/// The soft Dice loss, 1 - (2 sum(p t) + smooth) / (sum(p) + sum(t) + smooth), of each class of
/// each example. The probabilities are [classes, ...]. The targets have that shape, or are labels
/// (i32) of the shape [...].
LOCKSTEP_API Value dice(Value probabilities, Value targets, float smooth = 1);

/// The mean over all elements of `scores`, which makes a loss or a metric of any value.
LOCKSTEP_API Value tally(Value scores);

/// The weighted mean. A score whose weight is 0 may be a NaN, and gets a gradient of 0. Labels
/// (i32) of the scores' shape may stand for the weights: a score counts unless its label is below
/// 0.
LOCKSTEP_API Value tally(Value scores, Value weights);

}  // namespace lockstep::nn
