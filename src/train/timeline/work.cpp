#include "train/timeline/work.hpp"

#include <variant>

#include "graph/builtin.hpp"

namespace lockstep {
namespace {

template <class Spec>
const Spec* find_spec(const Operation& operation) {
  const kernels::Spec* any = spec_of<kernels::Spec>(operation);
  return any != nullptr ? std::get_if<Spec>(any) : spec_of<Spec>(operation);
}

double elements(const TensorType& type) {
  return static_cast<double>(type.shape.elements());
}

double size(const TensorType& type, int axis) {
  return static_cast<double>(type.shape[axis]);
}

/// Each element of the convolution's result takes one filter.
double convolving(const TensorType& result, const TensorType& weights) {
  return elements(result) * elements(weights) / size(weights, 0);
}

/// Two products over every pair of tokens, or over half of them.
double attending(const TensorType& result, bool causal) {
  return elements(result) * size(result, 1) * (causal ? 1 : 2);
}

double multiply_adds(const Operation& op, const Operands& operands) {
  using namespace kernels;
  const auto& [in, out] = operands;
  if (find_spec<Linear>(op)) return elements(out[0]) * size(in[0], -1);
  if (find_spec<SumOuterProducts>(op)) return elements(in[0]) * size(in[1], -1);
  if (find_spec<MatMul>(op)) return elements(in[0]) * size(out[0], -1);
  if (find_spec<Conv>(op)) return convolving(out[0], in[1]);
  if (find_spec<ConvBackwardData>(op)) return convolving(in[0], in[1]);
  if (find_spec<ConvBackwardWeights>(op)) return convolving(in[1], out[0]);
  if (const auto* spec = find_spec<Attention>(op)) return attending(out[0], spec->causal);
  if (const auto* spec = find_spec<AttentionBackward>(op))
    return 2 * attending(in[0], spec->causal);
  return 0;
}

}  // namespace

Work work_of(const Operation& operation, const Operands& operands) {
  std::size_t bytes = 0;
  for (const TensorType& type : operands.inputs) bytes += type.bytes();
  for (const TensorType& type : operands.outputs) bytes += type.bytes();
  if (find_spec<kernels::Embedding>(operation) != nullptr) {
    // It reads only the rows that it is asked for.
    bytes = operands.inputs[0].bytes() + 2 * operands.outputs[0].bytes();
  }
  return {2 * multiply_adds(operation, operands), static_cast<double>(bytes)};
}

}  // namespace lockstep
