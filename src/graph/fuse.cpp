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
  auto& nodes = program.nodes;
  std::vector<int> readers(program.types.size());
  // The place of a value's reader, if it has just one. No node reads a result.
  std::vector<std::ptrdiff_t> read_at(program.types.size(), -1);
  for (const ValueId result : program.results()) ++readers[result];
  for (std::ptrdiff_t index = 0; index < std::ssize(nodes); ++index) {
    for (const ValueId input : nodes[index].inputs) {
      ++readers[input];
      read_at[input] = index;
    }
  }

  // Folds a node into its only reader and returns the place of that, or else -1.
  const auto fold = [&](Node& first) -> std::ptrdiff_t {
    if (first.outputs.size() != 1) return -1;
    const ValueId between = first.outputs[0];
    const std::ptrdiff_t place = read_at[between];
    if (readers[between] != 1 || place < 0) return -1;
    Node& next = nodes[place];
    auto both = fused(*first.operation, *next.operation);
    if (!both) return -1;
    next.operation = std::move(both);
    std::erase(next.inputs, between);
    next.inputs.insert(next.inputs.begin(), first.inputs.begin(), first.inputs.end());
    for (const ValueId input : first.inputs) read_at[input] = place;
    first = {};
    return place;
  };
  for (auto index = std::ssize(nodes) - 1; index >= 0; --index) {
    for (std::ptrdiff_t place = index; place >= 0;) place = fold(nodes[place]);
  }
  std::erase_if(nodes, [](const Node& node) { return !node.operation; });
}

}  // namespace lockstep
