// What the passes and the built-in operations may record, beyond what Graph offers.
#pragma once

#include <string_view>

#include "graph/program.hpp"

namespace lockstep {

/// The way between a program and the Graph that records into it.
struct GraphInternals {
  static Graph into(Program& program) { return Graph(program); }
  static Program& program_of(const Graph& graph) { return graph.program_; }
  static Value value(Graph& graph, ValueId id) { return {graph, id}; }
  /// Throws unless the value is that graph's.
  static ValueId id_of(const Graph& graph, Value value);
};

/// The same tensor in the given layout.
Value in_layout(Value value, Layout layout);

/// Says that the tally counts the elements of `targets`, and of i32 only those from 0 on. Returns
/// the tally.
Value counting(Value tally, Value targets);

/// Once a step, moves a buffer by `momentum` towards the mean of something over all examples. `sum`
/// is its sum over this pass's examples.
void track(Value buffer, Value sum, float momentum);

/// Declares an i64 variable that counts the steps that training has committed.
void count_steps(Graph& graph, std::string_view name);

/// Whether training was told to leave the variable as it is.
bool is_frozen(Value variable);

/// The sum of an f64 value over all ranks, in training.
Value sum_across_ranks(Value value);

}  // namespace lockstep
