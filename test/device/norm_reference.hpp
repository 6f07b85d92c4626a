// More of reference.hpp: the norms, batched matmul and attention.
#pragma once

#include <vector>

#include "device/reference.hpp"

namespace lockstep::test::reference {

/// A batch norm's operands.
struct Normalized {
  Tensor x;
  Tensor mean;
  Tensor variance;
  Tensor weight;
  Tensor bias;
  double epsilon = 0;
};

Expected batch_moments(const Tensor& x);
/// The mean and the biased variance, from two passes over x.
std::vector<Expected> batch_statistics(const Tensor& x);
Expected batch_norm(const Normalized& of);

struct NormGradients {
  Expected dx;
  Expected dweight;
  Expected dbias;
};
/// `dy` is masked already, if there is a ReLU.
NormGradients batch_norm_backward(const Normalized& of, const Tensor& dy, bool batch_statistics);

/// y and statistics.
std::vector<Expected> layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                 double epsilon);
NormGradients layer_norm_backward(const Tensor& dy, const Tensor& x, const Tensor& weight,
                                  const Tensor& statistics);

Expected matmul(const kernels::MatMul& spec, const Tensor& a, const Tensor& b);

struct Attention {
  Expected y;
  Expected log_sum_exp;
  Expected dqkv;
};
/// Dropout has the seed 0 and the epoch 0, and the examples' ids count from 0.
Attention attention(const kernels::Attention& spec, const Tensor& qkv, const Tensor& dy,
                    std::span<const std::int32_t> documents = {},
                    std::span<const std::uint8_t> mask = {});

}  // namespace lockstep::test::reference
