// A Map's program in the form that a GPU's threads interpret: for a machine with an accumulator and
// a few registers. Nothing here needs a GPU.
#pragma once

#include <array>
#include <cstdint>

#include "device/specs/primitives.hpp"

namespace lockstep::cuda {

/// One instruction. Its result replaces the accumulator.
struct MapStep {
  /// In place of a register.
  static constexpr std::int8_t none = -1;

  kernels::Opcode opcode = kernels::Opcode::constant;
  /// The registers of the arguments. Where it has none, an argument is the accumulator.
  std::array<std::int8_t, 3> arguments{none, none, none};
  /// The register that keeps the result, if more than the next step needs it.
  std::int8_t target = none;
  std::int32_t immediate = 0;
};

/// It is small enough to be an argument of a launch.
struct MapProgram {
  explicit MapProgram(const kernels::Map& map);

  std::array<MapStep, kernels::most_instructions> steps{};
  /// For each output, the register that holds it after the last step, or none for the accumulator.
  std::array<std::int8_t, kernels::most_map_operands> results{};
  int step_count = 0;
  int result_count = 0;
  int register_count = 0;
};

}  // namespace lockstep::cuda
