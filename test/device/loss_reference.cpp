#include "device/loss_reference.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lockstep::test::reference {

CrossEntropy cross_entropy(double smoothing, const Tensor& logits, const Tensor& labels,
                           double seed) {
  const auto all = doubles(logits);
  const Index classes = logits.shape()[-1];
  CrossEntropy result{.tally = Expected(2)};
  auto x = all.begin();
  for (const std::int32_t label : labels.values<std::int32_t>()) {
    const double top = *std::max_element(x, x + classes);
    const double log_sum = std::log(std::accumulate(
        x, x + classes, 0.0, [&](double sum, double one) { return sum + std::exp(one - top); }));
    // The sum's relative error is the logarithm's absolute one: hence each 1 in a magnitude.
    const double magnitude = std::abs(top) + log_sum + 1;
    result.log_sum_exp.push_back({top + log_sum, magnitude});
    if (label >= 0) {
      result.tally[0].magnitude += 1;
      result.tally[1].value += 1;
    }
    for (Index index = 0; index < classes; ++index, ++x) {
      Sum& gradient = result.dlogits.emplace_back();
      if (label < 0) continue;
      const double log_p = *x - top - log_sum;
      const double p = std::exp(log_p);
      const double target =
          (index == label ? 1 - smoothing : 0) + smoothing / static_cast<double>(classes);
      if (target > 0) result.tally[0] += -target * log_p;
      // p inherits the rounding of log_sum_exp and of the exponent. The tiniest may become 0.
      const double error_of_p = (p > 0 ? p * (magnitude - log_p) : 0) + 1e-30;
      gradient = {seed * (p - target), std::abs(seed) * (error_of_p + target)};
    }
  }
  return result;
}

Expected top_k(Index k, const Tensor& logits, const Tensor& labels) {
  const auto all = doubles(logits);
  const Index classes = logits.shape()[-1];
  Expected tally = Expected(2);
  auto x = all.begin();
  for (const std::int32_t label : labels.values<std::int32_t>()) {
    if (label >= 0) {
      const double own = x[label];
      const auto ahead = std::count_if(x, x + classes, [&](double one) { return one > own; }) +
                         std::count(x, x + label, own);
      tally[0] += ahead < k && !std::isnan(own) ? 1 : 0;
      tally[1] += 1;
    }
    x += classes;
  }
  return tally;
}

}  // namespace lockstep::test::reference
