// The kernels of losses and metrics. A label below 0 is ignored: it adds to no sum and no count.
// kernel_specs.hpp explains the notation.
#pragma once

#include <cstdint>

namespace lockstep::kernels {

/// logits [rows..., classes], labels i32 [rows...] -> Tally, log_sum_exp [rows...]
struct CrossEntropy {
  float smoothing = 0;
};

/// logits, labels, log_sum_exp, seed [] -> dlogits=logits: seed times the gradient of the sum.
struct CrossEntropyBackward {
  float smoothing = 0;
};

/// logits [rows..., classes], labels i32 [rows...] -> Tally of the rows in which fewer than `k`
/// classes come before the label's. Of equal logits, the lower class comes first; a row whose
/// label has a NaN logit is wrong.
struct TopK {
  std::int64_t k = 1;
};

/// An element-wise loss or metric of a prediction x and its target t.
enum class ElementLoss : std::uint8_t {
  squared_error,
  absolute_error,
  /// x is a logit, and t from 0 to 1.
  binary_cross_entropy,
  /// 1 if x > 0 exactly where t > 0.5, and x is no NaN.
  binary_match,
};

/// x, targets -> Tally, which counts the elements.
struct SumLosses {
  ElementLoss loss = ElementLoss::squared_error;
};

/// x, targets, seed [] -> dx=x. Not for `binary_match`.
struct SumLossesBackward {
  ElementLoss loss = ElementLoss::squared_error;
};

/// x, labels? (i32, with x's shape) -> Tally of the elements. One that is ignored may be a NaN.
struct SumValues {
  bool labelled = false;
};

/// seed [], labels? -> dx: the seed, or 0 where the element is ignored.
struct SumValuesBackward {
  bool labelled = false;
};

}  // namespace lockstep::kernels
