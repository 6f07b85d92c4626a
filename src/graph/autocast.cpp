// Mixed precision, as under PyTorch's autocast: matmuls, convolutions and attention compute in
// bf16. Other operations keep the type that they are given, or widen it where sums, exponentials
// and huge constants need f32.
#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <set>
#include <span>
#include <utility>
#include <variant>

#include "core/half.hpp"
#include "graph/map.hpp"
#include "graph/program.hpp"

namespace lockstep {
namespace {

/// The types in which an operation takes and gives activations.
enum class Takes : std::uint8_t {
  f32,
  bf16,
  /// One type for all operands: bf16 if all inputs are.
  common,
  /// The same for a fused layer, whose outputs after the first are statistics.
  layer,
  /// Each input as it is. The outputs are bf16 if all activations among the inputs are.
  any,
  /// Each input as it is. The outputs are f32.
  any_to_f32,
};

template <class... Spec>
bool is_one_of(const kernels::Spec& spec) {
  return (std::holds_alternative<Spec>(spec) || ...);
}

bool needs_f32_result(const kernels::Instruction& instruction) {
  using enum kernels::Opcode;
  return std::set{exp, expm1, log, log1p, pow, to_float}.contains(instruction.opcode);
}

/// Masks use such numbers, where an infinity would make a softmax of a hidden row NaN.
bool overflows_bf16(float value) {
  return std::isfinite(value) && std::isinf(static_cast<float>(BFloat16(value)));
}

bool has_huge_constant(const Operation& operation) {
  if (const auto constant = spec_of<kernels::Constant>(operation)) {
    const Tensor& values = *constant->values;
    return values.dtype() == DType::f32 &&
           std::ranges::any_of(values.values<float>(), overflows_bf16);
  }
  const auto map = spec_of<kernels::Map>(operation);
  return map && std::ranges::any_of(map->code, [](const kernels::Instruction& instruction) {
           return instruction.opcode == kernels::Opcode::constant &&
                  overflows_bf16(std::bit_cast<float>(instruction.immediate));
         });
}

Takes rule_for(const Operation& operation) {
  using namespace kernels;
  const auto* native = dynamic_cast<const Native*>(&operation);
  if (native == nullptr) return operation.takes_bf16() ? Takes::bf16 : Takes::f32;
  const Spec spec = native->kernel_spec();
  if (const auto* map = std::get_if<Map>(&spec)) {
    const bool widens =
        std::ranges::any_of(map->code, needs_f32_result) || has_huge_constant(operation);
    return widens ? Takes::any_to_f32 : Takes::any;
  }
  if (is_one_of<SumAxis, ScatterAdd>(spec)) return Takes::any_to_f32;
  if (is_one_of<Permute, Concat, Split, Slice, SliceBackward, Gather>(spec)) return Takes::common;
  if (is_one_of<MaxAxis, CumulativeSum, Uniform, Constant, SumValues>(spec)) {
    return Takes::f32;
  }
  const bool multiplies =
      is_one_of<MatMul, Linear, SumOuterProducts, LinearCrossEntropy, Conv, ConvBackwardData,
                ConvBackwardWeights, Attention, AttentionBackward>(spec);
  return multiplies ? Takes::bf16 : Takes::layer;
}

class Autocaster {
 public:
  explicit Autocaster(Program& program) : program_(program) {}

  void run() {
    const std::size_t forward_nodes = program_.forward_nodes;
    for (std::size_t done = 0; Node & node : std::exchange(program_.nodes, {})) {
      autocast(node);
      program_.nodes.push_back(std::move(node));
      if (++done == forward_nodes) program_.forward_nodes = program_.nodes.size();
    }
    for (NamedValue& output : program_.outputs) output.value = as(DType::f32, output.value);
  }

 private:
  bool is_activation(ValueId value) const {
    const ValueType& type = program_.types[value];
    return type.per_example && (type.dtype == DType::f32 || type.dtype == DType::bf16) &&
           !statistics_.contains(value);
  }

  DType result_of(Takes rule, const std::vector<ValueId>& inputs) const {
    if (rule == Takes::f32 || rule == Takes::any_to_f32) return DType::f32;
    if (rule == Takes::bf16) return DType::bf16;
    const auto is_narrow = [&](ValueId id) { return program_.types[id].dtype == DType::bf16; };
    const auto is_wide = [&](ValueId id) {
      return (is_activation(id) && !is_narrow(id)) || huge_.contains(id);
    };
    return std::ranges::any_of(inputs, is_narrow) && std::ranges::none_of(inputs, is_wide)
               ? DType::bf16
               : DType::f32;
  }

  void autocast(Node& node) {
    const auto is_huge = [&](ValueId id) { return huge_.contains(id); };
    if (has_huge_constant(*node.operation) || std::ranges::any_of(node.inputs, is_huge)) {
      for (const ValueId output : node.outputs) {
        if (!program_.types[output].per_example) huge_.insert(output);
      }
    }
    if (node.operation->traits().view) {
      program_.types[node.outputs[0]].dtype = program_.types[node.inputs[0]].dtype;
      return;
    }
    const Takes rule = rule_for(*node.operation);
    const DType dtype = result_of(rule, node.inputs);
    if (rule != Takes::any && rule != Takes::any_to_f32) {
      for (ValueId& input : node.inputs) input = as(dtype, input);
    }
    std::span<const ValueId> results = node.outputs;
    if (rule == Takes::bf16 || rule == Takes::layer) {
      // The later outputs are f32. A user's may be anything, so they are cast for their readers.
      if (dynamic_cast<const Native*>(node.operation.get()) != nullptr)
        statistics_.insert(results.begin() + 1, results.end());
      results = results.first(1);
    }
    for (const ValueId output : results) {
      if (is_activation(output)) program_.types[output].dtype = dtype;
    }
  }

  /// The activation in that type, cast once for all its readers. Other values stay as they are.
  ValueId as(DType dtype, ValueId value) {
    if (!is_activation(value) || program_.types[value].dtype == dtype) return value;
    const auto [cast, is_new] = casts_.try_emplace(value, no_value);
    if (is_new) {
      const ValueType from = program_.types[value];
      ValueType to = from;
      to.dtype = dtype;
      const kernels::Map copy{{{kernels::Opcode::load}}, {0}};
      const std::vector name{std::string("cast to ").append(to_string(dtype))};
      cast->second = program_.add_value(to);
      program_.nodes.push_back(
          {std::make_shared<MapOp>(name, copy, std::vector{from}, std::vector{to}),
           {value},
           {cast->second}});
    }
    return cast->second;
  }

  Program& program_;
  std::map<ValueId, ValueId> casts_;
  /// The values that a built-in kernel saves for its backward pass, such as log_sum_exp. They stay
  /// f32.
  std::set<ValueId> statistics_;
  /// The values without a batch axis that may be too large for bf16.
  std::set<ValueId> huge_;
};

}  // namespace

void autocast(Program& program) {
  Autocaster(program).run();
}

}  // namespace lockstep
