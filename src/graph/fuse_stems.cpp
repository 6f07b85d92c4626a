// The tensor cores need more channels than a first layer's image has, so a device that uses them
// copies that image anyway. The copy can also transpose and cast it, which saves two passes:
//
//   x ─► relayout ─► cast ─► conv     becomes     x ─► conv
#include <vector>

#include "graph/builtin.hpp"

namespace lockstep {
namespace {

/// A wider image is better converted once, for both the forward and the backward pass.
constexpr std::int64_t most_channels = 7;

bool is_stem(const Program& program, const Node& node) {
  const auto forward = spec_of<kernels::Conv>(*node.operation);
  const auto backward = spec_of<kernels::ConvBackwardWeights>(*node.operation);
  const bool is_dense = (forward && forward->groups == 1) || (backward && backward->groups == 1);
  return is_dense && program.types[node.inputs[0]].shape[0] <= most_channels;
}

/// Whether the node only changes its input's layout, or rounds it to bf16.
bool converts(const Program& program, const Node& node) {
  if (node.inputs.size() != 1 || node.outputs.size() != 1) return false;
  const ValueType& from = program.types[node.inputs[0]];
  const ValueType& to = program.types[node.outputs[0]];
  if (spec_of<kernels::Permute>(*node.operation)) return from.layout != to.layout;
  const auto map = spec_of<kernels::Map>(*node.operation);
  return map && map->code.size() == 1 && map->code[0].opcode == kernels::Opcode::load &&
         from == ValueType{DType::f32, to.shape, true, to.layout} && to.dtype == DType::bf16;
}

}  // namespace

void fuse_stems(Program& program) {
  if (!program.options.has_kernel(kernels::PackWeights{})) return;
  // For each value, the one of which it is a conversion.
  std::vector<ValueId> source(program.types.size(), no_value);
  for (Node& node : program.nodes) {
    if (converts(program, node)) source[node.outputs[0]] = node.inputs[0];
    if (!is_stem(program, node)) continue;
    for (ValueId& x = node.inputs[0]; source[x] != no_value;) x = source[x];
  }
  prune(program);
}

}  // namespace lockstep
