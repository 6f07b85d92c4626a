// Training reads each weight twice a micro-batch, or more often if it is tied or recomputed. A
// device whose GEMMs would convert it to bf16 each time gets one copy for all those reads.
//
// The copy is a node of the program like any other, so each step makes it from the weights as they
// then are, whatever has changed them. Only a step's later micro-batches skip that node: see
// Plan::run.
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "graph/builtin.hpp"

namespace lockstep {
namespace {

/// The layout for the operation's second input, if that is a weight.
std::optional<Layout> layout_of_weight(const Operation& operation) {
  if (spec_of<kernels::Linear>(operation)) return Layout::plain;
  if (spec_of<kernels::Conv>(operation) || spec_of<kernels::ConvBackwardData>(operation))
    return Layout::image;
  return std::nullopt;
}

}  // namespace

void pack_weights(Program& program) {
  if (!program.options.autocast || !program.options.has_kernel(kernels::PackWeights{})) return;
  std::set<ValueId> variables;
  for (const Variable& variable : program.variables) variables.insert(variable.value);

  std::map<std::pair<ValueId, Layout>, ValueId> copies;
  const auto copy_of = [&](ValueId weight, Layout layout) {
    const auto [copy, is_new] = copies.try_emplace({weight, layout});
    if (is_new) {
      const ValueType type{DType::bf16, program.types[weight].shape, false, layout};
      copy->second = program.add_value(type);
      program.nodes.push_back({operation_of({"pack weights", kernels::PackWeights{}, {}, {type}}),
                               {weight},
                               {copy->second}});
    }
    return copy->second;
  };

  // A head's padded weight is a copy already, and only changes its type.
  std::set<ValueId> padded;
  const std::size_t forward_nodes = program.forward_nodes;
  for (std::size_t done = 0; Node & node : std::exchange(program.nodes, {})) {
    if (spec_of<kernels::PackWeights>(*node.operation)) padded.insert(node.outputs[0]);
    const std::optional<Layout> layout = layout_of_weight(*node.operation);
    if (layout && program.types[node.inputs[0]].dtype == DType::bf16) {
      ValueId& weight = node.inputs[1];
      if (padded.contains(weight)) program.types[weight].dtype = DType::bf16;
      if (variables.contains(weight)) weight = copy_of(weight, *layout);
    }
    program.nodes.push_back(std::move(node));
    if (++done == forward_nodes) program.forward_nodes = program.nodes.size();
  }
}

}  // namespace lockstep
