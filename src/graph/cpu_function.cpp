// A CpuFunction is two operations, whose kernels call it for one example after another:
//
//   forward    inputs... -> y
//   backward   inputs..., y, dy -> a gradient for each f32 input
#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include <lockstep/graph/cpu_function.hpp>

#include "core/fail.hpp"
#include "graph/program.hpp"

namespace lockstep {
namespace {

/// One use of a function in a model.
struct Use {
  CpuFunction function;
  std::vector<ValueType> inputs;
  ValueType output;
};

/// How many bytes come before an example's part of a value.
std::size_t offset_of(std::int64_t example, const ValueType& type) {
  return type.per_example ? example * type.shape.elements() * size_of(type.dtype) : 0;
}

/// An example's part of an f32 value.
template <class Float>
std::span<Float> part_of(Float* all, std::int64_t example, const ValueType& type) {
  return {all + offset_of(example, type) / sizeof(float),
          static_cast<std::size_t>(type.shape.elements())};
}

class ExampleLoop : public Kernel {
 public:
  /// `output` is the function's, for the whole batch.
  ExampleLoop(const Use& use, const Operands& operands, const TensorType& output)
      : use_(use),
        written_(operands.outputs),
        examples_(use.output.per_example ? output.shape[0] : 1) {
    for (const ValueType& input : use.inputs) inputs_.push_back({input.dtype, input.shape});
  }

  void run(const Launch& launch) final {
    for (std::size_t i = 0; i < written_.size(); ++i) {
      std::memset(launch.outputs[i], 0, written_[i].bytes());
    }
    for (std::int64_t example = 0; example < examples_; ++example) {
      for (std::size_t i = 0; i < inputs_.size(); ++i) {
        inputs_[i].data = launch.input<std::byte>(i) + offset_of(example, use_.inputs[i]);
      }
      call(use_, {inputs_}, launch, example);
    }
  }

 private:
  virtual void call(const Use& use, const CpuFunction::Pass& pass, const Launch& launch,
                    std::int64_t example) = 0;

  const Use& use_;
  std::vector<TensorType> written_;
  std::int64_t examples_;
  std::vector<TensorView> inputs_;
};

class ForwardLoop final : public ExampleLoop {
 public:
  ForwardLoop(const Use& use, const Operands& operands)
      : ExampleLoop(use, operands, operands.outputs[0]) {}

 private:
  void call(const Use& use, const CpuFunction::Pass& pass, const Launch& launch,
            std::int64_t example) override {
    use.function.forward({pass, part_of(launch.output(0), example, use.output)});
  }
};

class BackwardLoop final : public ExampleLoop {
 public:
  BackwardLoop(const Use& use, const Operands& operands)
      : ExampleLoop(use, operands, operands.inputs.back()), gradients_(use.inputs.size()) {}

 private:
  void call(const Use& use, const CpuFunction::Pass& pass, const Launch& launch,
            std::int64_t example) override {
    const std::size_t count = use.inputs.size();
    for (std::size_t i = 0, output = 0; i < count; ++i) {
      if (use.inputs[i].dtype != DType::f32) continue;
      gradients_[i] = part_of(launch.output(output++), example, use.inputs[i]);
    }
    use.function.backward({pass, part_of(launch.input(count), example, use.output),
                           part_of(launch.input(count + 1), example, use.output), gradients_});
  }

  std::vector<std::span<float>> gradients_;
};

class FunctionBackward final : public Operation {
 public:
  explicit FunctionBackward(Use use) : use_(std::move(use)) {}

  std::string describe() const override { return use_.function.name + " backward"; }
  std::vector<ValueType> outputs(std::span<const ValueType> /*inputs*/) const override {
    std::vector<ValueType> gradients = use_.inputs;
    std::erase_if(gradients, [](const ValueType& type) { return type.dtype != DType::f32; });
    return gradients;
  }
  std::unique_ptr<Kernel> cpu_kernel(const Operands& operands) const override {
    return std::make_unique<BackwardLoop>(use_, operands);
  }

 private:
  Use use_;
};

class Function final : public Operation {
 public:
  explicit Function(Use use) : use_(std::move(use)) {}

  std::string describe() const override { return use_.function.name; }
  std::vector<ValueType> outputs(std::span<const ValueType> /*inputs*/) const override {
    return {use_.output};
  }
  std::unique_ptr<Kernel> cpu_kernel(const Operands& operands) const override {
    return std::make_unique<ForwardLoop>(use_, operands);
  }

  void backward(Backward& pass) const override {
    if (!use_.function.backward) return Operation::backward(pass);
    std::vector<Value> operands = pass.inputs;
    operands.insert(operands.end(), {pass.outputs[0], pass.output_gradients[0]});
    const std::vector<Value> gradients =
        operands[0].graph().apply(std::make_shared<FunctionBackward>(use_), operands);
    for (std::size_t i = 0, next = 0; i < use_.inputs.size(); ++i) {
      if (use_.inputs[i].dtype == DType::f32) pass.input_gradients[i] = gradients[next++];
    }
  }

 private:
  Use use_;
};

Shape output_shape(const CpuFunction& function, std::span<const Shape> inputs) {
  if (function.shape) return function.shape(inputs);
  for (const Shape& other : inputs) {
    if (other == inputs[0]) continue;
    reject("{}: the inputs have the shapes {} and {}.\nIf that is meant, give it a shape rule.",
           function.name, to_string(inputs[0]), to_string(other));
  }
  return inputs[0];
}

}  // namespace

const TensorView& CpuFunction::Pass::checked(std::size_t index, DType dtype) const {
  if (index >= inputs.size()) {
    reject("a CpuFunction reads input {}, and its last is {}", index, inputs.size() - 1);
  }
  if (inputs[index].dtype != dtype) {
    reject("a CpuFunction reads input {} as {}, and it is {}", index, to_string(dtype),
           to_string(inputs[index].dtype));
  }
  return inputs[index];
}

Value CpuFunction::operator()(const std::vector<Value>& inputs) const {
  if (name.empty() || !forward || inputs.empty()) {
    reject("a CpuFunction needs a name, a forward pass and at least one input");
  }
  Use use{*this};
  std::vector<Shape> shapes;
  for (const Value input : inputs) {
    use.inputs.push_back({input.type().dtype, input.shape(), input.type().per_example});
    shapes.push_back(input.shape());
  }
  use.output = {DType::f32, output_shape(*this, shapes),
                std::ranges::any_of(use.inputs, &ValueType::per_example)};
  if (use.output.shape.elements() == 0) {
    reject("{}: the output is empty: {}", name, to_string(use.output.shape));
  }
  return inputs[0].graph().apply(std::make_shared<Function>(std::move(use)), inputs)[0];
}

}  // namespace lockstep
