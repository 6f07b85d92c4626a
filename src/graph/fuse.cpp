#include <algorithm>

#include "graph/builtin.hpp"
#include "graph/program.hpp"

namespace lockstep {

namespace {

std::shared_ptr<const Operation> fused(const Operation& first, const Operation& next) {
  const auto* before = dynamic_cast<const Native*>(&first);
  const auto* after = dynamic_cast<const Native*>(&next);
  if (before == nullptr || after == nullptr) return nullptr;
  const auto both = before->fuse(next);
  return both ? both : after->absorb(first);
}

}  // namespace

// From the last node to the first, so that a ReLU joins the pooling after it, where it is cheapest.
// A fused node is tried again in its new place, so a whole chain folds into its first operation.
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
    auto both = fused(*first.operation, *next->operation);
    if (!both) continue;
    next->operation = std::move(both);
    std::erase(next->inputs, between);
    next->inputs.insert(next->inputs.begin(), first.inputs.begin(), first.inputs.end());
    const auto place = next - nodes.begin();
    nodes.erase(nodes.begin() + index);
    index = place;
  }
}

}  // namespace lockstep
