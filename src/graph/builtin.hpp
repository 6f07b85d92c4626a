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

/// What every KernelRequest really is. Only the built-in operations know.
struct DeviceRequest : KernelRequest {
  Device& device;
};

/// An operation whose kernel is the one that `Spec` names.
template <class Spec>
class Builtin : public Operation {
 public:
  explicit Builtin(const Spec& spec) : spec_(spec) {}
  const Spec& spec() const { return spec_; }
  bool takes_bf16() const override {
    // Targets may need every digit.
    const kernels::Spec spec = spec_;
    return !std::holds_alternative<kernels::SumScores>(spec) &&
           !std::holds_alternative<kernels::SumScoresBackward>(spec);
  }
  std::unique_ptr<Kernel> kernel(const KernelRequest& request) const override {
    return static_cast<const DeviceRequest&>(request).device.prepare(spec_, request.operands);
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
class Intrinsic : public Operation {
 public:
  std::unique_ptr<Kernel> kernel(const KernelRequest&) const final { return nullptr; }
};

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
