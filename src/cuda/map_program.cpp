#include "cuda/map_program.hpp"

#include <algorithm>
#include <cstddef>
#include <vector>

namespace lockstep::cuda {
namespace {

/// The same map, with each load and constant just before its first use. It then holds a register
/// for less time, or needs none.
kernels::Map with_late_loads(const kernels::Map& map) {
  kernels::Map moved;
  std::vector<int> new_index(map.code.size(), -1);
  const auto place = [&](int index, const kernels::Instruction& instruction) {
    if (new_index[index] < 0) {
      new_index[index] = static_cast<int>(moved.code.size());
      moved.code.push_back(instruction);
    }
    return new_index[index];
  };
  for (int index = 0; index < std::ssize(map.code); ++index) {
    kernels::Instruction instruction = map.code[index];
    if (instruction.arguments[0] < 0) continue;
    for (int& argument : instruction.arguments) {
      if (argument >= 0) argument = place(argument, map.code[argument]);
    }
    place(index, instruction);
  }
  for (const int result : map.results) moved.results.push_back(place(result, map.code[result]));
  return moved;
}

/// For each instruction, the last one that reads its result. Outputs are read after all of them.
std::vector<int> last_uses(const kernels::Map& map) {
  const int count = static_cast<int>(map.code.size());
  std::vector<int> last(map.code.size());
  for (int index = 0; index < count; ++index) {
    for (const int argument : map.code[index].arguments) {
      if (argument >= 0) last[argument] = index;
    }
  }
  for (const int result : map.results) last[result] = count;
  return last;
}

}  // namespace

MapProgram::MapProgram(const kernels::Map& map) {
  const kernels::Map ordered = with_late_loads(map);
  const std::vector<int> last_use = last_uses(ordered);
  const auto register_of = [&](int index) {
    return index < 0 || index == step_count - 1 ? MapStep::none : steps[index].target;
  };
  // For each register, the last step that reads what it holds.
  std::vector<int> busy_until;
  for (const auto& [opcode, arguments, immediate] : ordered.code) {
    MapStep& step = steps.at(step_count);
    step = {.opcode = opcode, .immediate = immediate};
    std::ranges::transform(arguments, step.arguments.begin(), register_of);
    if (last_use[step_count] > step_count + 1) {
      auto free = std::ranges::find_if(busy_until, [&](int until) { return until <= step_count; });
      if (free == busy_until.end()) free = busy_until.insert(free, 0);
      *free = last_use[step_count];
      step.target = static_cast<std::int8_t>(free - busy_until.begin());
    }
    ++step_count;
  }
  for (const int result : ordered.results) results.at(result_count++) = register_of(result);
  register_count = static_cast<int>(busy_until.size());
}

}  // namespace lockstep::cuda
