#include <algorithm>

#include "graph/builtin.hpp"
#include "graph/program.hpp"

namespace lockstep {

// From the last node to the first, so that a ReLU joins the pooling after it, where it is cheapest,
// and a whole chain folds into its first operation.
void fuse(Program& program) {
  std::vector<int> readers(program.types.size());
  for (const ValueId result : program.results()) ++readers[result];
  for (const Node& node : program.nodes) {
    for (const ValueId input : node.inputs) ++readers[input];
  }

  auto& nodes = program.nodes;
  for (auto index = std::ssize(nodes) - 1; index >= 0; --index) {
    const Node& first = nodes[index];
    if (first.outputs.size() != 1 || readers[first.outputs[0]] != 1) continue;
    const ValueId between = first.outputs[0];
    const auto next = std::find_if(nodes.begin() + index, nodes.end(), [&](const Node& node) {
      return std::ranges::count(node.inputs, between) > 0;
    });
    if (next == nodes.end()) continue;
    const auto* native = dynamic_cast<const Native*>(first.operation.get());
    auto fused = native == nullptr ? nullptr : native->fuse(*next->operation);
    if (!fused) continue;

    next->operation = std::move(fused);
    std::erase(next->inputs, between);
    next->inputs.insert(next->inputs.begin(), first.inputs.begin(), first.inputs.end());
    nodes.erase(nodes.begin() + index);
  }
}

}  // namespace lockstep
