#include "graph/builtin.hpp"

#include "core/fail.hpp"

namespace lockstep {
namespace {

class CallOp final : public Builtin<kernels::Spec> {
 public:
  explicit CallOp(Call& what)
      : Builtin(what.spec),
        name_(std::move(what.name)),
        outputs_(std::move(what.outputs)),
        traits_(std::move(what.traits)) {}

  std::string describe() const override { return name_; }
  Traits traits() const override { return traits_; }
  std::vector<ValueType> outputs(std::span<const ValueType>) const override { return outputs_; }

 private:
  std::string name_;
  std::vector<ValueType> outputs_;
  Traits traits_;
};

}  // namespace

std::unique_ptr<Kernel> prepare_kernel(const Operation& operation, Device& device,
                                       const Operands& operands) {
  if (const auto* native = dynamic_cast<const Native*>(&operation)) {
    return native->prepare(device, operands);
  }
  const bool on_cpu = device.kind() == DeviceKind::cpu;
  auto kernel = on_cpu ? operation.cpu_kernel(operands) : operation.cuda_kernel(operands);
  if (kernel) return kernel;
  reject(
      "the operation \"{}\" has no kernel for {}.\nRun on {} with `StrategyOptions::device`, or "
      "write an Operation with a {}_kernel.",
      operation.describe(), device.description(), on_cpu ? "GPUs" : "CPUs",
      on_cpu ? "cpu" : "cuda");
}

bool has_kernel(const Graph& graph, const kernels::Spec& spec) {
  return GraphInternals::program_of(graph).options.has_kernel(spec);
}

void AllReduce::backward(Backward& pass) const {
  pass.input_gradients[0] = all_reduce(pass.output_gradients[0]);
}

std::shared_ptr<const Operation> operation_of(Call what) {
  return std::make_shared<CallOp>(what);
}

std::vector<Value> call(Call what) {
  return what.inputs.front().graph().apply(std::make_shared<CallOp>(what), what.inputs);
}

}  // namespace lockstep
