#include "graph/harness.hpp"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

#include <lockstep/nn/init.hpp>

#include "cpu/cpu_device.hpp"

namespace lockstep::test {
namespace {

class LambdaKernel final : public Kernel {
 public:
  explicit LambdaKernel(std::function<void(const Launch&)> body) : body_(std::move(body)) {}
  void run(const Launch& launch) override { body_(launch); }

 private:
  std::function<void(const Launch&)> body_;
};

/// Copies its input, and calls it by another type.
class Retype final : public Operation {
 public:
  explicit Retype(const ValueType& type) : type_(type) {}
  static Value apply(Value x, const ValueType& type) {
    return x.graph().apply(std::make_shared<Retype>(type), {x})[0];
  }

  std::string describe() const override { return "retype"; }
  std::vector<ValueType> outputs(std::span<const ValueType>) const override { return {type_}; }
  void backward(Backward& pass) const override {
    pass.input_gradients[0] = apply(pass.output_gradients[0], pass.inputs[0].type());
  }
  std::unique_ptr<Kernel> cpu_kernel(const Operands& operands) const override {
    return std::make_unique<LambdaKernel>([bytes = operands.inputs[0].bytes()](auto& launch) {
      std::memcpy(launch.outputs[0], launch.inputs[0], bytes);
    });
  }

 private:
  ValueType type_;
};

float weight_of(std::int64_t element) {
  return 2 * Random(0, Purpose::named("weighted sum")).uniform(element) - 1;
}

class WeightedSumBackward final : public Operation {
 public:
  explicit WeightedSumBackward(const ValueType& type) : type_(type) {}
  std::string describe() const override { return "weighted sum backward"; }
  std::vector<ValueType> outputs(std::span<const ValueType>) const override { return {type_}; }
  std::unique_ptr<Kernel> cpu_kernel(const Operands& operands) const override {
    const std::int64_t count = operands.outputs[0].shape.elements();
    return std::make_unique<LambdaKernel>([count](const Launch& launch) {
      for (std::int64_t i = 0; i < count; ++i)
        launch.output(0)[i] = *launch.input(0) * weight_of(i);
    });
  }

 private:
  ValueType type_;
};

class WeightedSum final : public Operation {
 public:
  std::string describe() const override { return "weighted sum"; }
  std::vector<ValueType> outputs(std::span<const ValueType>) const override {
    return {{DType::f64, {2}, false}};
  }
  void backward(Backward& pass) const override {
    const Value seed = pass.output_gradients[0];
    pass.input_gradients =
        seed.graph().apply(std::make_shared<WeightedSumBackward>(pass.inputs[0].type()), {seed});
  }
  std::unique_ptr<Kernel> cpu_kernel(const Operands& operands) const override {
    return std::make_unique<LambdaKernel>([shape = operands.inputs[0].shape](const Launch& launch) {
      Tally tally{0, static_cast<double>(shape[0])};
      for (std::int64_t i = 0; i < shape.elements(); ++i) {
        tally.sum += double{launch.input(0)[i]} * weight_of(i);
      }
      *launch.output<Tally>(0) = tally;
    });
  }
};

void randomize(std::span<float> values, const std::string& name) {
  nn::init::uniform(1)(values, Random(1, Purpose::named(name)));
}

Tensor random_input(const Input& input, const TensorType& type) {
  Tensor values(type.dtype, type.shape);
  if (type.dtype == DType::f32) {
    randomize(values.values<float>(), input.name);
    return values;
  }
  const Random random(1, Purpose::named(input.name));
  std::ranges::generate(values.values<std::int32_t>(), [&, element = 0]() mutable {
    return static_cast<std::int32_t>(random.below(input.allowed.end, element++));
  });
  return values;
}

Program program_for(const Model& model, Mode mode, RecordOptions options) {
  static const std::unique_ptr<Device> cpu = cpu::make_device(1);
  if (!options.offers) options.offers = options.on(*cpu).offers;
  return build_program(model, mode, options);
}

}  // namespace

Value examples(Graph& graph, const std::string& name, const Shape& shape) {
  return Retype::apply(graph.parameter(name, shape.prepend(harness_batch)), {DType::f32, shape});
}

Value weighted_sum(Value x) {
  return x.graph().apply(std::make_shared<WeightedSum>(), {x})[0];
}

Harness::Harness(const Model& model, Mode mode, std::int64_t batch, const RecordOptions& options)
    : program_(program_for(model, mode, options)),
      device_(cpu::make_device(1)),
      stream_(device_->make_stream()),
      ids_(batch) {
  std::iota(ids_.begin(), ids_.end(), 100);
  address(program_.step_settings);
  for (const LossTerm& loss : program_.losses) address(loss.seed)[0] = 1;
  for (const NamedValue& tally : program_.tallies) address(tally.value);
  for (const NamedValue& sum : program_.statistics) address(sum.value);
  for (const Variable& variable : program_.variables) {
    randomize(variables_[variable.name] = address(variable.value), variable.name);
  }
  for (const NamedValue& gradient : program_.gradients)
    gradients_[gradient.name] = address(gradient.value);
  for (const Input& input : program_.inputs) {
    inputs_.push_back(random_input(input, program_.types[input.value].in_batch(batch)));
  }
  plan_ = std::make_unique<Plan>(program_, batch, *device_, pins_);
  workspace_ = Buffer::host(plan_->workspace_bytes());
  plan_->bind(workspace_.data());
}

std::span<float> Harness::address(ValueId value) {
  const Buffer& buffer =
      buffers_.emplace_back(Buffer::host(program_.types[value].in_batch(1).bytes()));
  pins_[value] = buffer.data();
  return {buffer.as<float>(), buffer.bytes() / sizeof(float)};
}

Tally Harness::run() {
  // NaNs, so that a kernel that reads what nothing wrote is found out.
  std::memset(workspace_.data(), 0xFF, workspace_.bytes());
  for (const auto& [name, values] : gradients_)
    std::memset(values.data(), 0xFF, values.size_bytes());

  const auto upload = [&](ValueId value, std::span<const std::byte> bytes) {
    std::ranges::copy(bytes, static_cast<std::byte*>(plan_->address_of(value)));
  };
  upload(program_.example_ids, std::as_bytes(std::span(ids_)));
  for (std::size_t i = 0; i < inputs_.size(); ++i)
    upload(program_.inputs[i].value, inputs_[i].bytes());
  when_ready_.clear();
  plan_->run(*stream_, *this);
  return *static_cast<const Tally*>(pins_.at(program_.tallies[0].value));
}

void Harness::gradients_ready(std::size_t count, Stream& /*stream*/) {
  if (count > program_.gradients.size()) return;
  const std::span<const float> values = gradient(program_.gradients.at(count - 1).name);
  when_ready_.emplace_back(values.begin(), values.end());
}

std::vector<std::string> Harness::operations() const {
  std::vector<std::string> names;
  for (const Node& node : program_.nodes) names.push_back(node.operation->describe());
  std::erase(names, "store");
  return names;
}

}  // namespace lockstep::test
