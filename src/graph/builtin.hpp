// What the built-in operations share: their kernels are the device's.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <lockstep/graph/graph.hpp>

#include "device/device.hpp"

namespace lockstep {

/// What only the built-in operations can do: use the device's kernels, and fuse.
class Native : public Operation {
 public:
  virtual std::unique_ptr<Kernel> prepare(Device& device, const Operands& operands) const = 0;
  /// One operation that does the work of this and of `next`, the only reader of its first output,
  /// or null. It takes this one's inputs and then the other inputs of `next`, and gives the
  /// outputs of `next`.
  virtual std::shared_ptr<const Operation> fuse(const Operation& /*next*/) const { return {}; }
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
  bool takes_bf16() const override {
    // Targets may need every digit.
    const kernels::Spec spec = spec_;
    return !std::holds_alternative<kernels::SumScores>(spec) &&
           !std::holds_alternative<kernels::SumScoresBackward>(spec) &&
           !std::holds_alternative<kernels::SumValues>(spec) &&
           !std::holds_alternative<kernels::SumValuesBackward>(spec);
  }
  std::unique_ptr<Kernel> prepare(Device& device, const Operands& operands) const override {
    return device.prepare(spec_, operands);
  }

 private:
  Spec spec_;
};

/// The operation's spec if it is a Builtin<Spec>, and else null.
template <class Spec>
const Spec* spec_of(const Operation& operation) {
  const auto* builtin = dynamic_cast<const Builtin<Spec>*>(&operation);
  return builtin == nullptr ? nullptr : &builtin->spec();
}

/// Records an `Op` made from `settings`, and returns its first output.
template <class Op, class Settings>
Value record(const Settings& settings, const std::vector<Value>& inputs) {
  return inputs.front().graph().apply(std::make_shared<Op>(settings), inputs).front();
}

/// A kernel with no rules of its own, such as backward rules are made of.
struct Call {
  std::string name;
  kernels::Spec spec;
  std::vector<Value> inputs;
  std::vector<ValueType> outputs;
  Traits traits;
};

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
  /// For a gradient, `finished` says how many are stored once it is.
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

class SumAcrossRanks final : public Intrinsic {
 public:
  std::string describe() const override { return "sum across ranks"; }
  Traits traits() const override { return {.overwrites = {0}}; }
  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0]};
  }
};

inline Value store(Value result, std::optional<std::size_t> finished = std::nullopt) {
  return record<Store>(finished, {result});
}

}  // namespace lockstep
