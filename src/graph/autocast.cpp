// Mixed precision, as under PyTorch's autocast: activations become bf16, with casts wherever an
// operation needs f32.
#include <map>
#include <set>
#include <utility>

#include "graph/builtin.hpp"
#include "graph/program.hpp"

namespace lockstep {
namespace {

class Cast final : public Builtin<kernels::Cast> {
 public:
  explicit Cast(DType to) : Builtin({}), to_(to) {}
  std::string describe() const override { return std::string("cast to ").append(to_string(to_)); }
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    ValueType type = inputs[0];
    type.dtype = to_;
    return {type};
  }

 private:
  DType to_;
};

class Autocaster {
 public:
  explicit Autocaster(Program& program) : program_(program) {}

  void run() {
    for (Node& node : std::exchange(program_.nodes, {})) {
      autocast(node);
      program_.nodes.push_back(std::move(node));
    }
    for (NamedValue& output : program_.outputs) output.value = as(DType::f32, output.value);
  }

 private:
  bool is_activation(ValueId value) const {
    const ValueType& type = program_.types[value];
    return type.per_example && (type.dtype == DType::f32 || type.dtype == DType::bf16) &&
           !statistics_.contains(value);
  }

  void autocast(Node& node) {
    if (node.operation->traits().view) {
      program_.types[node.outputs[0]].dtype = program_.types[node.inputs[0]].dtype;
      return;
    }
    const bool takes_bf16 = node.operation->takes_bf16();
    for (ValueId& input : node.inputs) input = as(takes_bf16 ? DType::bf16 : DType::f32, input);
    if (!takes_bf16) return;
    if (is_activation(node.outputs[0])) program_.types[node.outputs[0]].dtype = DType::bf16;
    statistics_.insert(node.outputs.begin() + 1, node.outputs.end());
  }

  /// The activation in that type, cast once for all its readers. Other values stay as they are.
  ValueId as(DType dtype, ValueId value) {
    if (!is_activation(value) || program_.types[value].dtype == dtype) return value;
    const auto [cast, is_new] = casts_.try_emplace(value, no_value);
    if (is_new) {
      const auto operation = std::make_shared<Cast>(dtype);
      cast->second = program_.add_value(operation->outputs({&program_.types[value], 1})[0]);
      program_.nodes.push_back({operation, {value}, {cast->second}});
    }
    return cast->second;
  }

  Program& program_;
  std::map<ValueId, ValueId> casts_;
  /// The values that a kernel saves for its backward pass, such as log_sum_exp. They stay f32.
  std::set<ValueId> statistics_;
};

}  // namespace

void autocast(Program& program) {
  Autocaster(program).run();
}

}  // namespace lockstep
