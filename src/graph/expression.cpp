#include "graph/expression.hpp"

#include <algorithm>
#include <array>
#include <numbers>

namespace lockstep {
namespace {

using kernels::Opcode;

/// The gradients of an instruction's arguments, given its result `y` and the gradient of that.
std::array<Expression, 3> derivatives(Opcode opcode, const std::array<Expression, 3>& arguments,
                                      Expression y, Expression dy) {
  const auto [a, b, c] = arguments;
  // The loser gets exactly 0, also where dy is infinite, as in sqrt(maximum(0, x)).
  const auto shared_by_ties = [&](Expression first_wins, Expression second_wins, Expression tied) {
    const Expression share = choose(tied, 0.5F * dy, dy);
    return std::array<Expression, 3>{choose(second_wins, 0.0F, share),
                                     choose(first_wins, 0.0F, share)};
  };
  switch (opcode) {
    case Opcode::select:
      return {Expression(), choose(a, dy, 0.0F), choose(a, 0.0F, dy)};
    case Opcode::add:
      return {dy, dy};
    case Opcode::subtract:
      return {dy, -dy};
    case Opcode::multiply:
      return {dy * b, dy * a};
    case Opcode::divide:
      return {dy / b, -(dy / b) * (a / b)};
    case Opcode::minimum:
      return shared_by_ties(is_less(a, b), is_less(b, a), is_equal(a, b));
    case Opcode::maximum:
      return shared_by_ties(is_less(b, a), is_less(a, b), is_equal(a, b));
    case Opcode::pow:
      // As in PyTorch, the limits stand where the formulas would multiply 0 by infinity.
      return {dy * choose(is_equal(b, 0.0F), 0.0F, b * compute(Opcode::pow, a, b - 1.0F)),
              dy * y * choose(is_equal(a, 0.0F), 0.0F, compute(Opcode::log, a))};
    case Opcode::atan2: {
      const Expression squares = a * a + b * b;
      const Expression scaled = choose(is_equal(squares, 0.0F), 0.0F, dy / squares);
      return {scaled * b, -scaled * a};
    }
    case Opcode::remainder:
      return {dy, -dy * compute(Opcode::round, (a - y) / b)};
    case Opcode::abs:
      return {dy * sign_of(a)};
    case Opcode::sqrt:
      return {0.5F * dy / y};
    case Opcode::exp:
      return {dy * y};
    case Opcode::expm1:
      return {dy * compute(Opcode::exp, a)};
    case Opcode::log:
      return {dy / a};
    case Opcode::log1p:
      return {dy / (1.0F + a)};
    case Opcode::sin:
      return {dy * compute(Opcode::cos, a)};
    case Opcode::cos:
      return {-dy * compute(Opcode::sin, a)};
    case Opcode::erf:
      return {2 * std::numbers::inv_sqrtpi_v<float> * dy * compute(Opcode::exp, -a * a)};
    case Opcode::tanh:
      return {dy * ((1.0F - y) * (1.0F + y))};
    case Opcode::sigmoid:
      return {dy * (y * (1.0F - y))};
    case Opcode::relu:
      return {compute(Opcode::relu_backward, dy, y)};
    case Opcode::gelu:
      return {compute(Opcode::gelu_backward, dy, a)};
    case Opcode::gelu_tanh:
      return {compute(Opcode::gelu_tanh_backward, dy, a)};
    case Opcode::silu:
      return {compute(Opcode::silu_backward, dy, a)};
    default:
      // The others are constant between their jumps, or occur only in a backward pass.
      return {};
  }
}

void add_to(Expression& sum, Expression term) {
  if (term) sum = sum ? sum + term : term;
}

}  // namespace

Expression MapWriter::own(Expression expression) {
  return expression.is_number ? emit({.immediate = expression.bits}) : expression;
}

Expression MapWriter::emit(const kernels::Instruction& instruction) {
  auto known = std::ranges::find(code_, instruction);
  if (known == code_.end()) known = code_.insert(known, instruction);
  return {*this, static_cast<int>(known - code_.begin())};
}

std::vector<Expression> MapWriter::append(const kernels::Map& map,
                                          std::span<const Expression> inputs) {
  std::vector<Expression> results;
  for (kernels::Instruction instruction : map.code) {
    for (int& argument : instruction.arguments) {
      if (argument >= 0) argument = results[argument].index;
    }
    results.push_back(instruction.opcode == Opcode::load ? own(inputs[instruction.immediate])
                                                         : emit(instruction));
  }
  return results;
}

WrittenMap MapWriter::finish(std::span<const Expression> results) {
  WrittenMap written;
  for (const Expression result : results) written.map.results.push_back(own(result).index);
  std::vector<bool> needed(code_.size());
  for (const int result : written.map.results) needed[result] = true;
  for (auto index = std::ssize(code_) - 1; index >= 0; --index) {
    for (const int argument : code_[index].arguments) {
      if (needed[index] && argument >= 0) needed[argument] = true;
    }
  }

  std::vector<int> new_index(code_.size());
  for (std::size_t index = 0; index < code_.size(); ++index) {
    if (!needed[index]) continue;
    new_index[index] = static_cast<int>(written.map.code.size());
    kernels::Instruction& instruction = written.map.code.emplace_back(code_[index]);
    for (int& argument : instruction.arguments) {
      if (argument >= 0) argument = new_index[argument];
    }
    if (instruction.opcode != Opcode::load) continue;
    written.inputs.push_back(instruction.immediate);
    instruction.immediate = static_cast<int>(written.inputs.size()) - 1;
  }
  for (int& result : written.map.results) result = new_index[result];
  return written;
}

Expression compute(Opcode opcode, Expression a, Expression b, Expression c) {
  MapWriter& writer = *(a.writer != nullptr ? a : b.writer != nullptr ? b : c).writer;
  return writer.emit({opcode, {writer.own(a).index, writer.own(b).index, writer.own(c).index}});
}

bool is_within_limits(const WrittenMap& written) {
  return std::ssize(written.map.code) <= kernels::most_instructions &&
         std::ssize(written.inputs) + std::ssize(written.map.results) <= kernels::most_map_operands;
}

std::vector<Expression> differentiate(MapWriter& writer, const kernels::Map& map,
                                      std::span<const Expression> inputs,
                                      std::span<const Expression> outputs,
                                      std::span<const Expression> output_gradients) {
  std::vector<Expression> values = writer.append(map, inputs);
  std::vector<Expression> gradients(map.code.size());
  for (std::size_t output = 0; output < outputs.size(); ++output) {
    values[map.results[output]] = outputs[output];
    add_to(gradients[map.results[output]], output_gradients[output]);
  }

  std::vector<Expression> input_gradients(inputs.size());
  for (auto index = std::ssize(map.code) - 1; index >= 0; --index) {
    const auto& [opcode, arguments, immediate] = map.code[index];
    if (!gradients[index]) continue;
    if (opcode == Opcode::load) add_to(input_gradients[immediate], gradients[index]);
    std::array<Expression, 3> taken;
    for (int at = 0; at < 3 && arguments[at] >= 0; ++at) taken[at] = values[arguments[at]];
    const auto terms = derivatives(opcode, taken, values[index], gradients[index]);
    for (int at = 0; at < 3 && arguments[at] >= 0; ++at)
      add_to(gradients[arguments[at]], terms[at]);
  }
  return input_gradients;
}

}  // namespace lockstep
