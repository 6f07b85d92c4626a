#pragma once

#include <cstdint>
#include <span>

#include <lockstep/core/api.hpp>

namespace lockstep {

struct SamplingOptions {
  /// Divides the logits. With 0, the likeliest token is taken.
  double temperature = 1;
  /// Only this many of the likeliest tokens can be drawn; of equal ones, the first. With 0, all.
  std::int64_t top_k = 0;
  std::uint64_t seed = 0;
  /// Of those, only the fewest likeliest tokens that have this share of their probability.
  double top_p = 1;
};

/// Draws a token from the softmax of `logits`. The seed and `draw`, which counts a text's tokens,
/// key the random number. A logit of minus infinity is never drawn, and a NaN throws Error.
LOCKSTEP_API std::int32_t sample_token(std::span<const float> logits,
                                       const SamplingOptions& options, std::int64_t draw);

}  // namespace lockstep
