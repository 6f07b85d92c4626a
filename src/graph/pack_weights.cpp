// Training reads each weight twice a micro-batch, or more often if it is tied or recomputed. A
// device whose GEMMs would convert it to bf16 each time gets one copy for all those reads.
//
// The copy is a node of the program like any other, so each step makes it from the weights as they
// then are, whatever has changed them. Only a step's later micro-batches skip that node: see
// Plan::run.
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "graph/builtin.hpp"

namespace lockstep {
namespace {

/// The copies stay for the whole step and gain little, so a model that needs more gets none.
constexpr std::int64_t most_bytes = std::int64_t{1} << 30;

/// The layout of the bf16 copy that the node's second input needs, if it needs one.
std::optional<Layout> layout_of_copy(const Program& program, const Node& node) {
  const bool is_linear = spec_of<kernels::Linear>(*node.operation).has_value();
  const auto forward = spec_of<kernels::Conv>(*node.operation);
  const auto backward = spec_of<kernels::ConvBackwardData>(*node.operation);
  if (!is_linear && !forward && !backward) return std::nullopt;
  if (program.types[node.inputs[0]].dtype != DType::bf16) return std::nullopt;
  // A kernel that pads a weight to multiples of 8 for the tensor cores copies it anyway.
  const Shape& weight = program.types[node.inputs[1]].shape;
  const bool is_dense = (forward && forward->groups == 1) || (backward && backward->groups == 1);
  if ((is_linear && weight[0] % 8 != 0) || ((is_linear || is_dense) && weight[1] % 8 != 0))
    return std::nullopt;
  return is_linear ? Layout::plain : Layout::image;
}

std::int64_t bytes_of_copies(const Program& program, const std::set<ValueId>& variables) {
  std::set<std::pair<ValueId, Layout>> copies;
  std::int64_t bytes = 0;
  for (const Node& node : program.nodes) {
    const std::optional<Layout> layout = layout_of_copy(program, node);
    if (layout && variables.contains(node.inputs[1]) &&
        copies.emplace(node.inputs[1], *layout).second)
      bytes += 2 * program.types[node.inputs[1]].shape.elements();
  }
  return bytes;
}

}  // namespace

void pack_weights(Program& program) {
  if (!program.options.autocast || !program.options.has_kernel(kernels::PackWeights{})) return;
  std::set<ValueId> variables;
  for (const Variable& variable : program.variables) variables.insert(variable.value);
  const bool fits = bytes_of_copies(program, variables) <= most_bytes;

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

  const std::size_t forward_nodes = program.forward_nodes;
  for (std::size_t done = 0; Node & node : std::exchange(program.nodes, {})) {
    // A head's padded weight is a copy already, and only changes its type.
    if (spec_of<kernels::PackWeights>(*node.operation))
      program.types[node.outputs[0]].dtype = DType::bf16;
    const std::optional<Layout> layout = layout_of_copy(program, node);
    if (fits && layout && variables.contains(node.inputs[1]))
      node.inputs[1] = copy_of(node.inputs[1], *layout);
    program.nodes.push_back(std::move(node));
    if (++done == forward_nodes) program.forward_nodes = program.nodes.size();
  }
}

}  // namespace lockstep
