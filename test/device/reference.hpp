// What kernel_specs.hpp says, as plain loops in float64. It shares no formula with any device.
#pragma once

#include <cstdint>
#include <vector>

#include <lockstep/core/tensor.hpp>

#include "device/expected.hpp"
#include "device/kernel_specs.hpp"
#include "device/step_state.hpp"

namespace lockstep::test::reference {

Expected relu(Expected x);
Expected relu_backward(const Tensor& dy, const Tensor& y);
/// Adds `term` to `sums`, over and over if it is shorter.
Expected add(Expected sums, const Tensor& term);
Expected dropout(const kernels::Dropout& spec, const Tensor& x, const Tensor& ids,
                 const StepSettings& step);

/// x [rows..., in] times w, which is [in, out] if `inputs_first` and else [out, in].
Expected product(const Tensor& x, const Tensor& w, bool inputs_first);
Expected sum_outer_products(const Tensor& a, const Tensor& b);

/// The shape of the image that `window` makes of `x`.
Shape slide(kernels::Window window, const Shape& x, std::int64_t channels);

struct Convolution {
  Expected y;
  Expected y_with_bias;
  Expected dx;
  Expected dw;
  Expected dbias;
};
Convolution convolve(kernels::Window window, const Tensor& x, const Tensor& w, const Tensor& bias,
                     const Tensor& dy);

struct Pooling {
  Expected y;
  Expected dx;
};
Pooling max_pool(const kernels::MaxPool& spec, const Tensor& x, const Tensor& dy);
Pooling average_pool(kernels::Window window, const Tensor& x, const Tensor& dy);

struct CrossEntropy {
  Expected tally;
  Expected log_sum_exp;
  Expected dlogits;
};
CrossEntropy cross_entropy(double smoothing, const Tensor& logits, const Tensor& labels,
                           double seed);
Expected top_k(std::int64_t k, const Tensor& logits, const Tensor& labels);

Expected sum_squares(const std::vector<kernels::Segment>& segments, const Tensor& values);

/// The outputs of one update, given what they held before it. The formulas are PyTorch's.
std::vector<Expected> update(const kernels::SgdUpdate& spec, const Tensor& gradient, double lr,
                             const UpdateDecision& decision, const std::vector<Tensor>& state);
std::vector<Expected> update(const kernels::AdamWUpdate& spec, const Tensor& gradient, double lr,
                             const UpdateDecision& decision, const std::vector<Tensor>& state);

/// Algorithm 1 of the LARS paper. The state is the weights and the velocity.
std::vector<Expected> lars(const kernels::LarsUpdate& spec, const Tensor& gradient, double lr,
                           const UpdateDecision& decision, const std::vector<Tensor>& state);
/// Algorithm 2 of the LAMB paper. The state is the weights and both moments.
std::vector<Expected> lamb(const kernels::LambDirection& spec, const Tensor& gradient, double lr,
                           const UpdateDecision& decision, const std::vector<Tensor>& state);

// reference_elements.cpp

Expected multiply(const Tensor& a, const Tensor& b);
/// x is [outer, inner], and the result [outer, n, inner].
Expected repeat(const kernels::Repeat& spec, const Tensor& x, std::int64_t n);
/// x is [outer, n, inner].
Expected sum_axis(const kernels::SumAxis& spec, const Tensor& x, std::int64_t n);
Expected transpose(const kernels::Transpose& spec, const Tensor& x);
Tensor slice(const Tensor& x, int axis, Range part);

struct Lookup {
  Expected y;
  Expected dtable;
};
Lookup embed(const Tensor& ids, const Tensor& table, const Tensor& dy);

Expected activate(kernels::Activation function, const Tensor& x);
/// `kept` is the argument or the result, as the kernel takes it.
Expected activate_backward(kernels::Activation function, const Tensor& dy, const Tensor& kept);

struct Scores {
  Expected tally;
  Expected dx;
};
Scores score(kernels::ElementLoss kind, const Tensor& x, const Tensor& targets, double seed);

}  // namespace lockstep::test::reference
