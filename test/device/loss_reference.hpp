// More of reference.hpp: losses and metrics.
#pragma once

#include "device/reference.hpp"

namespace lockstep::test::reference {

struct CrossEntropy {
  Expected tally;
  Expected log_sum_exp;
  Expected dlogits;
};
CrossEntropy cross_entropy(double smoothing, const Tensor& logits, const Tensor& labels,
                           double seed);
Expected top_k(std::int64_t k, const Tensor& logits, const Tensor& labels);

}  // namespace lockstep::test::reference
