#include "step/kernel_comparison.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <utility>

#include <lockstep/core/random.hpp>

#include "core/fail.hpp"
#include "core/hash.hpp"
#include "device/staged.hpp"
#include "device/step_state.hpp"
#include "graph/builtin.hpp"
#include "graph/plan.hpp"
#include "runtime/backends.hpp"

namespace lockstep {
namespace {

/// How far a result may lie from the CPU's, as a part of its norm, by Precision. docs/gpu.md has
/// the errors that were measured.
constexpr std::array tolerances{1e-4, 4e-3, 1.6e-2};
/// Devices differ in whether they keep denormals.
constexpr double negligible = 1e-30;
/// The square of a larger number overflows f32, which one device may notice and another not.
constexpr double largest_ordinary = 1e18;
constexpr int most_perturbations = 8;
constexpr std::size_t most_mismatches = 8;

/// The host holds one kernel's operands at a time, up to four times over.
constexpr std::size_t most_operand_bytes = std::size_t{512} << 20U;
/// After this many bytes of operands, a kernel is compared only if none like it has been.
constexpr std::size_t thorough_bytes = std::size_t{512} << 20U;

/// An operand in the host's memory. Images keep their layout, which is NHWC on all devices.
struct Operand {
  explicit Operand(const TensorType& of) : type(of), memory(Buffer::host(of.bytes())) {}

  /// Calls `body` with the elements, if they are floating-point numbers.
  template <class Body>
  void with_numbers(const Body& body) const {
    if (type.dtype == DType::f32) body(std::span(memory.as<float>(), type.shape.elements()));
    if (type.dtype == DType::f64) body(std::span(memory.as<double>(), type.shape.elements()));
  }
  Operand to(DType dtype) const {
    Operand copy({dtype, type.shape, type.layout});
    convert(memory.data(), type.dtype, copy.memory.data(), dtype, type.shape.elements());
    return copy;
  }

  TensorType type;
  Buffer memory;
};

/// The CPU has no bf16.
TensorType widened(TensorType type) {
  if (type.dtype == DType::bf16) type.dtype = DType::f32;
  return type;
}

/// Masks fill in -infinity or a huge negative number. Its size means nothing, and would hide all
/// other elements.
bool is_masked(double value) {
  return value <= -largest_ordinary;
}

bool is_ordinary(const Operand& operand) {
  bool ordinary = true;
  operand.with_numbers([&](auto values) {
    for (const double value : values) ordinary &= value < largest_ordinary;
  });
  return ordinary;
}

/// Integers are right or wrong, so each counts as 1, here and in a distance.
double norm(const Operand& operand) {
  const std::int64_t elements = operand.type.shape.elements();
  if (!is_floating(operand.type.dtype)) return std::sqrt(static_cast<double>(elements));
  // Batch norm's sums begin with their count, which would dwarf them.
  const bool counted = operand.type.dtype == DType::f64 && elements > 2;
  double sum = 0;
  operand.with_numbers([&](auto values) {
    for (const double value : values.subspan(counted ? 1 : 0))
      sum += is_masked(value) ? 0 : value * value;
  });
  return std::sqrt(sum);
}

double distance(const Operand& a, const Operand& b) {
  double sum = 0;
  a.with_numbers([&]<class Number>(std::span<Number> values) {
    const Number* others = b.memory.as<Number>();
    for (const double value : values) {
      const double other = *others++;
      if (!is_masked(value) || !is_masked(other)) sum += (value - other) * (value - other);
    }
  });
  if (!is_floating(a.type.dtype)) {
    const std::size_t size = size_of(a.type.dtype);
    for (std::size_t at = 0; at < a.type.bytes(); at += size)
      sum += std::memcmp(a.memory.data() + at, b.memory.data() + at, size) != 0 ? 1 : 0;
  }
  return std::sqrt(sum);
}

/// Whether an output may be in a code of the device's own, as max pooling's winners are, and the
/// integers of a user's operation.
bool is_code(const Operation& operation, const TensorType& output) {
  return !is_floating(output.dtype) && (dynamic_cast<const Native*>(&operation) == nullptr ||
                                        spec_of<kernels::MaxPool>(operation).has_value());
}

/// Copies in which each number has moved by a random part of itself, of up to `amount` either way.
std::vector<Operand> perturbed(std::span<const Operand> operands, double amount, int seed) {
  std::vector<Operand> copies;
  for (const Operand& operand : operands) {
    const Random random(seed, Purpose::named("perturbation"), 0, std::ssize(copies));
    copies.push_back(operand.to(operand.type.dtype));
    copies.back().with_numbers([&](auto values) {
      for (std::int64_t index = 0; auto& value : values)
        value *= 1 + amount * (2 * random.uniform(index++) - 1);
    });
  }
  return copies;
}

/// An operation's kernel on the CPU.
class Reference {
 public:
  Reference(const Operation& operation, Operands operands, Device& cpu) {
    for (auto* types : {&operands.inputs, &operands.outputs})
      std::ranges::transform(*types, types->begin(), widened);
    // A user's operation may have a kernel for GPUs alone.
    const auto* native = dynamic_cast<const Native*>(&operation);
    kernel_ = native != nullptr ? native->prepare(cpu, operands) : operation.cpu_kernel(operands);
    outputs_ = std::move(operands.outputs);
  }

  bool exists() const { return kernel_ != nullptr; }

  std::vector<Operand> run(std::span<const Operand> inputs) const {
    std::vector<Operand> outputs(outputs_.begin(), outputs_.end());
    std::vector<const void*> from;
    std::vector<void*> to;
    for (const Operand& input : inputs) from.push_back(input.memory.data());
    for (const Operand& output : outputs) to.push_back(output.memory.data());
    const Buffer scratch = Buffer::host(kernel_->scratch_bytes());
    kernel_->run({from, to, scratch.data()});
    return outputs;
  }

 private:
  std::unique_ptr<Kernel> kernel_;
  std::vector<TensorType> outputs_;
};

/// Passes a plan's work on to the device's stream, and compares each kernel as it goes by.
class ComparingStream final : public Stream {
 public:
  ComparingStream(const Program& program, Replica& replica, std::int64_t examples, int cpu_threads,
                  const std::function<void(Event&)>& wait)
      : program_(program),
        stream_(replica.stream()),
        examples_(examples),
        tolerance_(tolerances.at(static_cast<std::size_t>(replica.device().precision()))),
        cpu_(open_device(DeviceKind::cpu, 0, Precision::fp32, cpu_threads)),
        reached_(replica.device().make_event()),
        wait_(wait) {}
  ~ComparingStream() override { drain(stream_); }

  const Comparison& comparison() const { return comparison_; }

  void run(Kernel& kernel, Launch launch) override {
    const Operation& operation = advance();
    const Operands operands = operands_of(program_, program_.nodes[node_], examples_);
    std::optional<Reference> reference;
    if (is_due(operation, operands, launch)) reference.emplace(operation, operands, *cpu_);
    if (reference && reference->exists()) {
      compare(kernel, launch, operands, *reference);
    } else {
      stream_.run(kernel, launch);
      for (std::size_t index = 0; index < launch.outputs.size(); ++index) {
        forget(launch.outputs[index]);
        if (is_code(operation, operands.outputs[index])) codes_[launch.outputs[index]].reset();
      }
    }
  }
  void copy(void* to, const void* from, std::size_t bytes) override {
    forget(to);
    stream_.copy(to, from, bytes);
  }
  void zero(void* data, std::size_t bytes) override {
    forget(data);
    stream_.zero(data, bytes);
  }
  void record(Event& event) override { stream_.record(event); }
  void wait(Event& event) override { stream_.wait(event); }
  void synchronize() override {
    stream_.record(*reached_);
    wait_(*reached_);
    stream_.synchronize();
  }
  std::unique_ptr<CapturedGraph> capture(const std::function<void()>& /*enqueue*/) override {
    fail("a comparison with the CPU cannot be captured");
  }

 private:
  /// Moves on to the next node that has a kernel.
  const Operation& advance() {
    const auto has_kernel = [](const Node& node) {
      return !node.operation->traits().view &&
             dynamic_cast<const Intrinsic*>(node.operation.get()) == nullptr;
    };
    if (comparison_.kernels++ > 0) ++node_;
    while (!has_kernel(program_.nodes.at(node_))) ++node_;
    return *program_.nodes[node_].operation;
  }

  bool is_due(const Operation& operation, const Operands& operands, const Launch& launch) {
    std::string signature = operation.describe();
    std::size_t bytes = 0;
    for (const auto* types : {&operands.inputs, &operands.outputs}) {
      for (const TensorType& type : *types) {
        signature += to_string(ValueType{type.dtype, type.shape});
        bytes += widened(type).bytes();
      }
    }
    const bool lacks_code = std::ranges::any_of(launch.inputs, [&](const void* input) {
      const auto code = codes_.find(input);
      return code != codes_.end() && !code->second;
    });
    if (lacks_code || bytes > most_operand_bytes) return false;
    if (comparison_.mismatches.size() >= most_mismatches) return false;
    const bool makes_code = is_code(operation, operands.outputs.back());
    const bool is_new = signatures_.insert(signature).second;
    if (!is_new && !makes_code && bytes_ > thorough_bytes) return false;
    bytes_ += bytes;
    return true;
  }

  void compare(Kernel& kernel, const Launch& launch, const Operands& operands,
               const Reference& reference) {
    std::vector<Operand> inputs;
    for (std::size_t index = 0; index < launch.inputs.size(); ++index) {
      const TensorType& type = operands.inputs[index];
      const auto code = codes_.find(launch.inputs[index]);
      inputs.push_back(code != codes_.end() ? code->second->to(type.dtype)
                                            : download(launch.inputs[index], type));
    }
    stream_.run(kernel, launch);
    std::vector<Operand> expected = reference.run(inputs);
    const bool ordinary =
        std::ranges::all_of(inputs, is_ordinary) && std::ranges::all_of(expected, is_ordinary);
    comparison_.compared += ordinary ? 1 : 0;
    comparison_.overflowed |= !ordinary;

    for (std::size_t index = 0; index < launch.outputs.size(); ++index) {
      forget(launch.outputs[index]);
      if (is_code(*program_.nodes[node_].operation, operands.outputs[index])) {
        codes_[launch.outputs[index]] = std::move(expected[index]);
        continue;
      }
      const Operand found = download(launch.outputs[index], operands.outputs[index]);
      if (ordinary) judge(found, expected[index], reference, inputs, index);
    }
  }

  /// Some results are small sums of large terms, or sit on a ReLU's kink, and rounding alone
  /// changes them much. The CPU's result then changes as much if its inputs are perturbed a little.
  /// Opposite perturbations land on both sides of a kink.
  void judge(const Operand& found, const Operand& expected, const Reference& reference,
             std::span<const Operand> inputs, std::size_t output) {
    const double error = distance(found, expected);
    if (!std::isfinite(error)) return report("gives numbers that are not finite");
    const double size = std::max(norm(expected), negligible);
    double explained = tolerance_ * size + negligible;
    for (int seed = 0; error > explained && seed < most_perturbations; ++seed) {
      const auto moved = [&](double amount) {
        synchronize();
        return std::move(reference.run(perturbed(inputs, amount, seed))[output]);
      };
      const double spread = distance(moved(tolerance_ / 4), moved(-tolerance_ / 4));
      if (std::isfinite(spread)) explained = std::max(explained, 2 * spread);
    }
    if (error <= explained) return;
    report(fmt::format("differs by {:.2g}, where rounding explains {:.2g}", error / size,
                       explained / size));
  }

  Operand download(const void* address, const TensorType& type) {
    Operand operand(type);
    // A copy to ordinary memory would wait for the device with no deadline.
    synchronize();
    stream_.copy(operand.memory.data(), address, type.bytes());
    stream_.synchronize();
    const std::uint64_t hash = hash_bytes({operand.memory.data(), type.bytes()});
    if (std::exchange(hashes_.try_emplace(address, hash).first->second, hash) != hash)
      report("finds an input overwritten by an earlier kernel");
    if (type.dtype == DType::bf16) return operand.to(DType::f32);
    return operand;
  }

  void forget(const void* address) {
    hashes_.erase(address);
    codes_.erase(address);
  }

  void report(std::string symptom) {
    std::vector<Mismatch>& all = comparison_.mismatches;
    if (all.empty() || all.back().node != node_) all.push_back({node_, std::move(symptom)});
  }

  const Program& program_;
  Stream& stream_;
  std::int64_t examples_;
  double tolerance_;
  std::unique_ptr<Device> cpu_;
  std::unique_ptr<Event> reached_;
  const std::function<void(Event&)>& wait_;

  Comparison comparison_;
  /// The node of the latest kernel.
  std::size_t node_ = 0;
  /// Of the kernels compared so far.
  std::set<std::string> signatures_;
  std::size_t bytes_ = 0;
  /// Of what the device's addresses held when they were last read.
  std::map<const void*, std::uint64_t> hashes_;
  /// The CPU's results that are in a code, by the address of the device's. They are empty where the
  /// CPU has not computed them.
  std::map<const void*, std::optional<Operand>> codes_;
};

}  // namespace

Comparison compare_with_cpu(const Program& program, Replica& replica, const data::Batch& examples,
                            int cpu_threads, const std::function<void(Event&)>& wait) {
  Device& device = replica.device();
  // None is 0 or 1, so that a kernel which ignores one shows.
  const Staged<StepSettings> settings(device);
  const Staged<float> seed(device);
  settings.host() = {.seed = 2, .epoch = 3};
  seed.host() = 0.75F;

  // Gradients get no fixed addresses, so they pass through the workspace and take no arena.
  FixedAddresses addresses = replica.addresses_of(program);
  addresses[program.step_settings] = settings.device();
  for (const LossTerm& loss : program.losses) addresses[loss.seed] = seed.device();
  Executor executor(program, std::move(addresses), replica.workspace());

  ComparingStream stream(program, replica, std::ssize(examples.ids), cpu_threads, wait);
  settings.upload(stream);
  seed.upload(stream);
  executor.run(examples, {0, std::ssize(examples.ids)}, stream);
  stream.synchronize();
  return stream.comparison();
}

}  // namespace lockstep
