// The kernels of losses and metrics. A label below 0 is ignored: it adds to no sum and no count.
// One past the last class gives a NaN.
// kernel_specs.hpp explains the notation.
#pragma once

#include <algorithm>
#include <cstdint>

namespace lockstep::kernels {

/// logits [rows..., classes], labels i32 [rows...] -> Tally, log_sum_exp [rows...]
struct CrossEntropy {
  float smoothing = 0;
  /// How many elements after the classes of each row are never read. Their gradient is 0.
  std::int64_t padding = 0;
};

/// logits, labels, log_sum_exp, seed [] -> dlogits=logits: seed times the gradient of the sum.
struct CrossEntropyBackward {
  float smoothing = 0;
  std::int64_t padding = 0;
};

/// x [rows..., width], w [classes, width], labels, seed [] -> dx, Tally, dw?: Linear, CrossEntropy
/// and the backward passes of both. It holds the logits of a few rows at a time. A row whose label
/// is ignored is never read.
struct LinearCrossEntropy {
  float smoothing = 0;
  bool weight_gradient = true;

  /// The most rows whose logits are held at once. With fewer, the GEMMs would be slow.
  static constexpr std::int64_t most_rows(std::int64_t classes) {
    return std::max<std::int64_t>((std::int64_t{1} << 24) / classes, 192);
  }
};

/// logits [rows..., classes], labels i32 [rows...] -> Tally of the rows in which fewer than `k`
/// classes come before the label's. Of equal logits, the lower class comes first; a row whose
/// label has a NaN logit is wrong.
struct TopK {
  std::int64_t k = 1;
};

/// x, counts? (with x's shape) -> Tally: the sum of x, and that of the counts or else the number of
/// elements. Both are f32 in any precision, and are added up in float64.
struct SumValues {
  bool weighted = false;
};

}  // namespace lockstep::kernels
