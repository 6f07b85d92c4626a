#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include <lockstep/core/random.hpp>
#include <lockstep/train/sampling.hpp>

#include "core/fail.hpp"

namespace lockstep {
namespace {

/// The tokens with the `count` largest logits, in ascending order; with 0, all.
std::vector<std::int32_t> likeliest(std::span<const float> logits, std::int64_t count) {
  std::vector<std::int32_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  if (count == 0 || count >= std::ssize(tokens)) return tokens;
  std::ranges::nth_element(tokens, tokens.begin() + count, [&](std::int32_t a, std::int32_t b) {
    return logits[a] > logits[b] || (logits[a] == logits[b] && a < b);
  });
  tokens.resize(count);
  std::ranges::sort(tokens);
  return tokens;
}

/// Sets to 0 all weights but the fewest largest ones that have `share` of their sum.
void keep_nucleus(std::vector<double>& weights, double share) {
  if (share == 1) return;
  std::vector<std::size_t> order(weights.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t at) { return weights[at]; });
  double missing = share * std::reduce(weights.begin(), weights.end());
  for (const std::size_t at : order) {
    if (missing <= 0 && at != order.front()) weights[at] = 0;
    missing -= weights[at];
  }
}

}  // namespace

std::int32_t sample_token(std::span<const float> logits, const SamplingOptions& options,
                          std::int64_t draw) {
  if (!std::isfinite(options.temperature) || options.temperature < 0 || options.top_k < 0) {
    reject("the temperature is {} and top_k is {}, but both must be numbers of at least 0",
           options.temperature, options.top_k);
  }
  if (!(options.top_p >= 0 && options.top_p <= 1)) {
    reject("top_p is {}, but must be from 0 to 1", options.top_p);
  }
  const auto best = std::ranges::max_element(logits);
  if (best == logits.end() || !std::isfinite(*best) ||
      std::ranges::any_of(logits, [](float logit) { return std::isnan(logit); })) {
    fail("cannot draw a token: the logits are missing or not finite");
  }
  if (options.temperature == 0) return static_cast<std::int32_t>(best - logits.begin());

  const std::vector<std::int32_t> tokens = likeliest(logits, options.top_k);
  std::vector<double> sums(tokens.size());
  std::ranges::transform(tokens, sums.begin(), [&](std::int32_t token) {
    return std::exp((static_cast<double>(logits[token]) - *best) / options.temperature);
  });
  keep_nucleus(sums, options.top_p);
  std::partial_sum(sums.begin(), sums.end(), sums.begin());
  // All 32 bits, since a float's 24 would be coarse for the rare tokens of a large vocabulary.
  const double share = 0x1p-32 * Random(options.seed, Purpose::named("sample"), 0, draw).bits(0);
  return tokens[std::ranges::upper_bound(sums, share * sums.back()) - sums.begin()];
}

}  // namespace lockstep
