// What the built-in operations and the passes are written with: operations whose kernels are the
// device's, and what they may record beyond what Graph offers.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <lockstep/graph/graph.hpp>

#include "device/device.hpp"
#include "device/kernel_specs.hpp"
#include "graph/program.hpp"

namespace lockstep {

/// The base of the built-in operations, which alone can use the device's kernels and be fused.
class Native : public Operation {
 public:
  virtual kernels::Spec kernel_spec() const = 0;
  virtual std::unique_ptr<Kernel> prepare(Device& device, const Operands& operands) const {
    return device.prepare(kernel_spec(), operands);
  }
  /// One operation that does the work of this and of `next`, the only reader of its first output,
  /// or null. It takes this one's inputs and then the other inputs of `next`, and gives the
  /// outputs of `next`.
  virtual std::shared_ptr<const Operation> fuse(const Operation& /*next*/) const { return {}; }
  /// The same, for the operation whose only reader this is.
  virtual std::shared_ptr<const Operation> absorb(const Operation& /*before*/) const { return {}; }
};

/// Any operation's kernel. Throws InputError if it has none for the device.
std::unique_ptr<Kernel> prepare_kernel(const Operation& operation, Device& device,
                                       const Operands& operands);

/// An operation whose kernel is the one that `Spec` names.
template <class Spec>
class Builtin : public Native {
 public:
  explicit Builtin(const Spec& spec) : spec_(spec) {}
  const Spec& spec() const { return spec_; }
  kernels::Spec kernel_spec() const override { return spec_; }

 private:
  Spec spec_;
};

/// The spec of the operation's kernel, if that is a `Spec`.
template <class Spec>
std::optional<Spec> spec_of(const Operation& operation) {
  const auto* native = dynamic_cast<const Native*>(&operation);
  if (native == nullptr) return std::nullopt;
  const kernels::Spec spec = native->kernel_spec();
  return std::holds_alternative<Spec>(spec) ? std::optional(std::get<Spec>(spec)) : std::nullopt;
}

/// Whether the graph's device has this fused kernel. If not, record its composition.
bool has_kernel(const Graph& graph, const kernels::Spec& spec);

/// Records an `Op` made from `settings`, and returns its first output.
template <class Op, class Settings>
Value record(const Settings& settings, const std::vector<Value>& inputs) {
  return inputs.front().graph().apply(std::make_shared<Op>(settings), inputs).front();
}

/// A call of a kernel that needs no shape rule and no backward rule. Backward rules record these.
struct Call {
  std::string name;
  kernels::Spec spec;
  std::vector<Value> inputs;
  std::vector<ValueType> outputs;
  Traits traits;
};

/// The operation of a call, for a pass that makes the node itself. It ignores the call's inputs.
std::shared_ptr<const Operation> operation_of(Call what);

/// Records the call, and returns its outputs.
std::vector<Value> call(Call what);

/// The type of a sum and its count.
inline ValueType tally_type() {
  return {DType::f64, {2}, false};
}

/// An operation that the plan carries out itself, with no kernel.
class Intrinsic : public Operation {};

/// Puts a result at the address that the plan's owner chose. It is a copy only where the kernel
/// before it could not write there at once.
class Store final : public Intrinsic {
 public:
  /// For a gradient, `finished` is the number of gradients that are stored once this one is.
  explicit Store(std::optional<std::size_t> finished) : finished_(finished) {}
  std::optional<std::size_t> finished() const { return finished_; }

  std::string describe() const override { return "store"; }
  Traits traits() const override { return {.overwrites = {0}}; }
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0]};
  }

 private:
  std::optional<std::size_t> finished_;
};

/// Sums an f64 value over all ranks, in the midst of a pass.
class AllReduce final : public Intrinsic {
 public:
  std::string describe() const override { return "sum across ranks"; }
  Traits traits() const override { return {.overwrites = {0}}; }
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0]};
  }
  void backward(Backward& pass) const override;
};

/// A view through which no gradient flows.
class Detach final : public Intrinsic {
 public:
  explicit Detach(int rank) : rank_(rank) {}

  std::string describe() const override { return "detach"; }
  Traits traits() const override {
    return {.layout = LayoutRule::any, .view = true, .spatial_axes = rank_ - 1};
  }
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0]};
  }

 private:
  int rank_;
};

inline Value store(Value result, std::optional<std::size_t> finished = std::nullopt) {
  return record<Store>(finished, {result});
}

/// Converts between a Program and the Graph that records into it.
struct GraphInternals {
  static Graph into(Program& program) { return Graph(program); }
  static Program& program_of(const Graph& graph) { return graph.program_; }
  static Value value(Graph& graph, ValueId id) { return {graph, id}; }
  /// Throws unless the value is that graph's.
  static ValueId id_of(const Graph& graph, Value value);
};

/// A line for a message that names the layer or the input from which each value comes, with a line
/// break before it. It is empty if none is known.
std::string origins_of(const std::vector<Value>& values);

/// Once a step, moves a buffer by `momentum` towards the mean of something over all examples. `sum`
/// is its sum over this pass's examples.
void track_running_average(Value buffer, Value sum, float momentum);

/// Declares an i64 buffer that counts the updates that training has applied.
void count_steps(Graph& graph, std::string_view name);

/// Whether the parameter or buffer is frozen, so that training leaves it unchanged.
bool is_frozen(Value variable);

/// Records an all-reduce of an f64 value. Only training may use it.
Value all_reduce(Value value);

}  // namespace lockstep
