// What kernel_specs.hpp says, as plain loops in float64. It shares no formula with any device.
#pragma once

#include <cstdint>
#include <vector>

#include <lockstep/core/tensor.hpp>

#include "device/expected.hpp"
#include "device/kernel_specs.hpp"
#include "device/step_state.hpp"

namespace lockstep::test::reference {

using Index = std::int64_t;

/// Added to a magnitude, since a device may take the tiniest results for 0.
inline constexpr double tiny = 1e-29;

std::vector<double> doubles(const Tensor& tensor);
double sigmoid(double x);

Expected relu(Expected x);
Expected relu_backward(const Tensor& dy, const Tensor& y);
/// Adds `term` to `sums`, over and over if it is shorter.
Expected add(Expected sums, const Tensor& term);
Expected dropout(const kernels::Dropout& spec, const Tensor& x, const Tensor& ids,
                 const StepSettings& step);

/// x [rows..., in] times w, which is [in, out] if `inputs_first` and else [out, in].
Expected product(const Tensor& x, const Tensor& w, bool inputs_first);
Expected sum_outer_products(const Tensor& a, const Tensor& b);

}  // namespace lockstep::test::reference
