// The small programs that a Map kernel runs for each element.
//
// An instruction's result is a word of 32 bits, which later instructions read as a float or as an
// integer. A boolean is the integer 0 or 1. formulas/instructions.hpp has the arithmetic.
#pragma once

#include <array>
#include <cstdint>

namespace lockstep::kernels {

enum class Opcode : std::uint8_t {
  /// The element of the input whose index is `immediate`.
  load,
  /// The bits of `immediate`.
  constant,
  /// b if the integer a is not 0, and else c.
  select,

  // Floats to a float
  add,
  subtract,
  multiply,
  divide,
  /// A NaN in either argument is the result.
  minimum,
  maximum,
  pow,
  atan2,
  /// As in Python, the result has the sign of b.
  remainder,
  abs,
  floor,
  round,
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  erf,
  tanh,
  sigmoid,
  relu,
  gelu,
  gelu_tanh,
  silu,
  /// These take dy and the activation's argument. For ReLU, its result does as well.
  relu_backward,
  gelu_backward,
  gelu_tanh_backward,
  silu_backward,

  // Floats to an integer
  equal,
  less,
  less_or_equal,
  /// Towards 0. What is out of range saturates, and a NaN gives 0.
  to_integer,

  // Integers to an integer. They wrap around, and a divisor of 0 gives 0.
  integer_add,
  integer_subtract,
  integer_multiply,
  integer_floor_divide,
  integer_equal,
  integer_less,

  // An integer to a float
  to_float,
};

struct Instruction {
  Opcode opcode = Opcode::constant;
  /// The indices of the earlier instructions whose results it takes. Those it does not take are -1.
  std::array<int, 3> arguments{-1, -1, -1};
  std::int32_t immediate = 0;

  bool operator==(const Instruction&) const = default;
};

// The limits of one Map, which let a GPU pass the whole program as an argument of the launch.
inline constexpr int most_instructions = 96;
/// Of inputs and outputs together.
inline constexpr int most_map_operands = 16;

}  // namespace lockstep::kernels
