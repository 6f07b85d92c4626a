// Writes the program of a Map as arithmetic in C++.
#pragma once

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "device/specs/primitives.hpp"

namespace lockstep {

class MapWriter;

/// One element's word in a program that is being written: a result, or a number.
struct Expression {
  /// No word.
  Expression() = default;
  Expression(MapWriter& in, int instruction) : writer(&in), index(instruction) {}
  // NOLINTBEGIN(*-explicit-*): numbers stand in formulas as they are.
  Expression(float number) : Expression(std::bit_cast<std::int32_t>(number)) {}
  Expression(std::int32_t number) : is_number(true), bits(number) {}
  // NOLINTEND(*-explicit-*)

  explicit operator bool() const { return writer != nullptr || is_number; }

  MapWriter* writer = nullptr;
  int index = -1;
  bool is_number = false;
  std::int32_t bits = 0;
};

/// A program, and which of the writer's inputs it loads, in the order of its own.
struct WrittenMap {
  kernels::Map map;
  std::vector<int> inputs;
};

class MapWriter {
 public:
  Expression load(int input) { return emit({.opcode = kernels::Opcode::load, .immediate = input}); }
  /// The expression as a result of this writer, also if it is a number.
  Expression own(Expression expression);
  /// Appends an instruction, unless an equal one is there already.
  Expression emit(const kernels::Instruction& instruction);
  /// Appends a program that reads `inputs`, and returns the result of each of its instructions.
  std::vector<Expression> append(const kernels::Map& map, std::span<const Expression> inputs);
  /// The program for these results, without what they do not need.
  WrittenMap finish(std::span<const Expression> results);

 private:
  std::vector<kernels::Instruction> code_;
};

/// Appends an instruction to the writer of its arguments, of which one at least is no number.
Expression compute(kernels::Opcode opcode, Expression a, Expression b = {}, Expression c = {});

// These take floats. A comparison gives an integer, which `choose` takes.

inline Expression operator+(Expression a, Expression b) {
  return compute(kernels::Opcode::add, a, b);
}
inline Expression operator-(Expression a, Expression b) {
  return compute(kernels::Opcode::subtract, a, b);
}
inline Expression operator*(Expression a, Expression b) {
  return compute(kernels::Opcode::multiply, a, b);
}
inline Expression operator/(Expression a, Expression b) {
  return compute(kernels::Opcode::divide, a, b);
}
inline Expression operator-(Expression a) {
  return a * -1.0F;
}
inline Expression is_equal(Expression a, Expression b) {
  return compute(kernels::Opcode::equal, a, b);
}
inline Expression is_less(Expression a, Expression b) {
  return compute(kernels::Opcode::less, a, b);
}
inline Expression choose(Expression condition, Expression yes, Expression no) {
  return compute(kernels::Opcode::select, condition, yes, no);
}

/// 1, -1 or 0. A NaN stays one.
inline Expression sign_of(Expression x) {
  return choose(is_less(0.0F, x), 1.0F, choose(is_less(x, 0.0F), -1.0F, x));
}

/// Whether a device can run the program as one kernel.
bool is_within_limits(const WrittenMap& written);

/// Appends the backward pass of a program, and returns the gradient of each of its inputs, or no
/// expression where that is zero. The program runs again from `inputs`, but takes its results from
/// `outputs`. `output_gradients` has no expression where the gradient is zero.
std::vector<Expression> differentiate(MapWriter& writer, const kernels::Map& map,
                                      std::span<const Expression> inputs,
                                      std::span<const Expression> outputs,
                                      std::span<const Expression> output_gradients);

}  // namespace lockstep
