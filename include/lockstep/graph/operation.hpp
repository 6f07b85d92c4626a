#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/device/kernel.hpp>
#include <lockstep/graph/value.hpp>

namespace lockstep {

/// The layout in which an operation takes its [channels, height, width] inputs.
enum class LayoutRule : std::uint8_t {
  plain,
  image,
  /// Either layout, as long as all inputs have the same. Element-wise operations use this.
  any,
};

/// What the planner may assume of an operation.
struct Traits {
  LayoutRule layout = LayoutRule::plain;
  /// The inputs whose memory the first output may take over, once nothing else needs them.
  std::vector<std::size_t> overwrites;
  /// The output is the first input under another shape, and there is no kernel.
  bool view = false;
  /// The axes after the channels in the inputs that `layout` is about. Other inputs are plain.
  int spatial_axes = 2;
};

/// What a backward rule is given, and where it leaves its results.
struct Backward {
  std::vector<Value> inputs;
  std::vector<Value> outputs;
  /// The gradient of each output, or no value where the loss does not depend on it. That of a loss
  /// is a scalar, by which the rule multiplies.
  std::vector<Value> output_gradients;
  /// Whether each input's gradient is needed.
  std::vector<bool> wanted;
  /// The rule fills these in. A gradient that it leaves empty is zero.
  std::vector<Value> input_gradients;
};

/// A shape rule, a backward rule and a kernel per device. An output that is not per example, from
/// an input that is, must be a sum over the examples: on a rank that has none, it is zero.
/// CpuFunction is a shorter way to write one.
class LOCKSTEP_API Operation {
 public:
  virtual ~Operation() = default;

  /// The name and every setting, such as "dropout 0.4". Ranks compare their models by it.
  virtual std::string describe() const = 0;
  virtual Traits traits() const { return {}; }
  /// The shape rule. It throws InputError for inputs that do not fit.
  virtual std::vector<ValueType> outputs(std::span<const ValueType> inputs) const = 0;
  /// The backward rule: records the operations that give the inputs' gradients.
  virtual void backward(Backward& pass) const;

  /// Prepare the operation's kernel, once for every batch size. Null means that there is no kernel
  /// for that device.
  virtual std::unique_ptr<Kernel> cpu_kernel(const Operands& /*operands*/) const { return {}; }
  virtual std::unique_ptr<Kernel> cuda_kernel(const Operands& /*operands*/) const { return {}; }
  /// Whether autocast may make the kernel's per-example f32 inputs and its first output bf16. If
  /// not, the kernel gets f32 in every precision.
  virtual bool takes_bf16() const { return false; }
};

}  // namespace lockstep
