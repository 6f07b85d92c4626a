// More of reference.hpp: the optimizers' updates.
#pragma once

#include "device/reference.hpp"

namespace lockstep::test::reference {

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

}  // namespace lockstep::test::reference
