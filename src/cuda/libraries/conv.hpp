// The decisions behind the convolution kernels of libraries.hpp. They need no GPU.
#pragma once

#include <lockstep/device/kernel.hpp>

#include "cuda/libraries/conv_plan.hpp"
#include "device/kernel_specs.hpp"

namespace lockstep::cuda {

/// What each kernel asks of cuDNN.
ConvProblem problem_of(const kernels::Conv&, const Operands&, Precision);
ConvProblem problem_of(const kernels::ConvBackwardData&, const Operands&, Precision);
ConvProblem problem_of(const kernels::ConvBackwardWeights&, const Operands&, Precision);

/// Whether the split-K kernel of weight_gradient.hpp runs in place of this engine.
bool uses_own_split_k(const ConvProblem& problem, const Engine& engine);

}  // namespace lockstep::cuda
