#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include <lockstep/train/strategy.hpp>

#include "train/executor.hpp"

namespace lockstep {

/// The bytes that one rank needs to train.
struct MemoryPlan {
  /// Its share of a batch, and how many of those it computes at once.
  std::int64_t examples = 0;
  std::int64_t micro_batch = 0;

  std::size_t variables = 0;
  /// In a step of one micro-batch, and of several.
  std::size_t gradient = 0;
  std::size_t carried_gradient = 0;
  std::size_t optimizer = 0;
  std::size_t input = 0;
  std::size_t workspace = 0;

  std::size_t gradients() const { return micro_batch < examples ? carried_gradient : gradient; }
  std::size_t total() const { return variables + gradients() + optimizer + input + workspace; }
};

/// The least that any rank can still have. All ranks call it together, and so decide together.
std::size_t free_memory(const Strategy& strategy);

/// Fills in the workspace. If the total passes `room`, throws InputError with a micro-batch that
/// would fit.
MemoryPlan fit_into(MemoryPlan memory, std::size_t room, Executor& executor);

std::string to_string(const MemoryPlan& memory);

}  // namespace lockstep
