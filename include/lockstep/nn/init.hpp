#pragma once

#include <cstdint>

#include <lockstep/core/api.hpp>
#include <lockstep/graph/graph.hpp>

namespace lockstep::nn::init {

LOCKSTEP_API Initializer constant(float value);

/// Uniform between -bound and bound.
LOCKSTEP_API Initializer uniform(float bound);

/// A normal distribution with mean 0.
LOCKSTEP_API Initializer normal(float stddev);

/// PyTorch's default for linear layers and convolutions: uniform within 1 / sqrt(inputs).
LOCKSTEP_API Initializer fan_in(std::int64_t inputs);

}  // namespace lockstep::nn::init
