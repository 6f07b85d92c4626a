#include "cuda/check_rig.hpp"

#include <cstdlib>
#include <filesystem>
#include <limits>
#include <utility>
#include <vector>

#include "core/fail.hpp"
#include "train/fixture.hpp"

namespace lockstep::test {
namespace {

constexpr const char* cache_variable = "LOCKSTEP_CACHE";

void scale(void* data, const TensorType& type, std::int64_t first, double factor) {
  std::vector<double> values(type.shape.elements());
  convert(data, type.dtype, values.data(), DType::f64, std::ssize(values));
  for (double& value : std::span(values).subspan(first)) value *= factor;
  convert(values.data(), DType::f64, data, type.dtype, std::ssize(values));
}

class FaultyKernel final : public Kernel {
 public:
  FaultyKernel(std::unique_ptr<Kernel> sound, Operands operands, const Fault& fault)
      : sound_(std::move(sound)), operands_(std::move(operands)), fault_(fault) {}

  std::size_t scratch_bytes() const override { return sound_->scratch_bytes(); }
  void run(const Launch& launch) override {
    sound_->run(launch);
    fault_.damage(launch, operands_);
  }

 private:
  std::unique_ptr<Kernel> sound_;
  Operands operands_;
  const Fault& fault_;
};

class FaultyDevice final : public Device {
 public:
  FaultyDevice(std::unique_ptr<Device> sound, Fault fault, std::string software)
      : sound_(std::move(sound)), fault_(std::move(fault)), software_(std::move(software)) {}

  DeviceKind kind() const override { return sound_->kind(); }
  Precision precision() const override { return sound_->precision(); }
  bool asynchronous() const override { return sound_->asynchronous(); }
  std::string identity() const override { return sound_->identity(); }
  std::string description() const override { return sound_->description(); }
  std::string software() const override {
    return software_.empty() ? sound_->software() : software_;
  }
  std::size_t available_bytes() const override { return sound_->available_bytes(); }
  Buffer allocate(std::size_t bytes) override { return sound_->allocate(bytes); }
  Buffer allocate_staging(std::size_t bytes) override { return sound_->allocate_staging(bytes); }
  std::unique_ptr<Stream> make_stream() override { return sound_->make_stream(); }
  std::unique_ptr<Event> make_event() override { return sound_->make_event(); }

  bool offers(const kernels::Spec& spec) const override {
    return sound_->offers(spec) && !(fault_.hides && fault_.hides(spec));
  }
  std::unique_ptr<Kernel> prepare(const kernels::Spec& spec, const Operands& operands) override {
    std::unique_ptr<Kernel> kernel = sound_->prepare(spec, operands);
    if (!fault_.strikes || !fault_.strikes(spec)) return kernel;
    return std::make_unique<FaultyKernel>(std::move(kernel), operands, fault_);
  }

 private:
  std::unique_ptr<Device> sound_;
  Fault fault_;
  std::string software_;
};

class Counting final : public data::Source {
 public:
  explicit Counting(std::int64_t tokens)
      : fields_{{"input", DType::i32, {tokens}, 11}, {"label", DType::i32, {tokens}, 11}},
        tokens_(tokens) {}

  std::string name() const override { return "counting"; }
  std::int64_t size() const override { return 12; }
  const std::vector<data::Field>& fields() const override { return fields_; }
  void read(const data::ExampleKey& key, std::span<void* const> to) const override {
    for (int field = 0; field < 2; ++field) {
      for (int place = 0; place < tokens_; ++place) {
        static_cast<std::int32_t*>(to[field])[place] =
            static_cast<std::int32_t>((key.id + place + field) % 11);
      }
    }
  }

 private:
  std::vector<data::Field> fields_;
  std::int64_t tokens_;
};

}  // namespace

data::Dataset tiny_tokens(std::int64_t tokens) {
  return std::make_shared<Counting>(tokens);
}

Model composed_model() {
  return Model([](Graph& graph) {
    const Value tokens = graph.input("input", {5}, DType::i32);
    const Value places = nn::arange(graph, 5);
    Value x = nn::embedding("tokens", tokens, {11, 8}) + 0.1 * nn::rand("noise", graph, {5, 8});
    x = x * nn::rsqrt(nn::mean(x * x, -1, nn::keepdim) + 1e-6);

    const auto parts = nn::chunk(nn::linear("qkv", x, 24), 3, -1);
    const Value scores =
        nn::where(nn::unsqueeze(places, 1) >= places, nn::einsum("qd,kd->qk", parts[0], parts[1]),
                  -std::numeric_limits<float>::infinity());
    x = x + nn::matmul(nn::softmax(scores), parts[2]);

    const Value strongest = nn::gather(x, -1, nn::argmax(x, -1, nn::keepdim));
    const Value neighbours = nn::index_add(x, 0, (tokens + 1) % 5, nn::sin(x));
    x = nn::concatenate({nn::cumsum(x, 0) / (nn::unsqueeze(places, 1) + 1), neighbours, strongest},
                        -1);
    x = nn::transpose(nn::linear("mix", nn::transpose(x, 0, 1), 5), 0, 1);
    graph.minimize(nn::cross_entropy(nn::linear("head", x, 11), graph.labels("label", {5})));
  });
}

decltype(Fault::damage) scale_output(double factor, std::size_t output) {
  return [=](const Launch& launch, const Operands& operands) {
    scale(launch.outputs[output], operands.outputs[output], 0, factor);
  };
}

decltype(Fault::damage) scale_last_element(double factor) {
  return [=](const Launch& launch, const Operands& operands) {
    scale(launch.outputs[0], operands.outputs[0], operands.outputs[0].shape.elements() - 1, factor);
  };
}

std::unique_ptr<Device> with_fault(std::unique_ptr<Device> device, Fault fault,
                                   std::string software) {
  return std::make_unique<FaultyDevice>(std::move(device), std::move(fault), std::move(software));
}

EmptyCache::EmptyCache() {
  if (const char* earlier = std::getenv(cache_variable)) earlier_ = earlier;
  if (setenv(cache_variable, folder_.path().c_str(), 1) != 0) fail("cannot set {}", cache_variable);
}

EmptyCache::~EmptyCache() {
  static_cast<void>(earlier_ ? setenv(cache_variable, earlier_->c_str(), 1)
                             : unsetenv(cache_variable));
}

std::int64_t EmptyCache::records() const {
  std::error_code absent;
  return std::distance(std::filesystem::directory_iterator(folder_ / "gpu-checks", absent), {});
}

std::string refusal_on(Communicator& communicator, std::unique_ptr<Device> device,
                       const std::function<void(Strategy&)>& body) {
  Strategy strategy = strategy_on(communicator, std::move(device));
  try {
    body(strategy);
  } catch (const InputError& error) {
    return error.what();
  }
  return {};
}

std::string refusal_on(std::unique_ptr<Device> device, const std::function<void(Strategy&)>& body) {
  std::string refusal;
  run_on_threads(
      1, [&](Communicator& alone) { refusal = refusal_on(alone, std::move(device), body); });
  return refusal;
}

std::function<void(Strategy&)> one_step(const Model& model, const data::Dataset& dataset,
                                        std::int64_t batch_size) {
  return [=](Strategy& strategy) {
    Trainer trainer(strategy, model, optim::Sgd{});
    train_steps(trainer, dataset, batch_size, 1);
  };
}

}  // namespace lockstep::test
