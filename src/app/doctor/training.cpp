#include "app/doctor/training.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>
#include <utility>

#include <nlohmann/json.hpp>

#include "app/scratch_folder.hpp"
#include "core/fail.hpp"
#include "runtime/context.hpp"

namespace lockstep::app::checks {
namespace {

/// A GPU runs the first step kernel by kernel, and all the others from a captured graph.
constexpr std::int64_t step_count = 6;

/// In the norm of all gradients, one layer's may vanish. Zeros in its place have a distance of 1.
constexpr double layer_bound = 0.6;

using Hashes = std::vector<std::uint64_t>;

/// Each step has another rate, which a graph must not keep from its capture.
optim::Schedule rising_rate() {
  return {.multiplier = [](std::int64_t step, std::int64_t /*steps*/) {
    return static_cast<double>(step + 1) / step_count;
  }};
}

/// What a trainer holds after the last step. Only rank 0 has the state.
struct LastStep {
  double loss = 0;
  TensorMap gradients;
  TensorMap state;
};

/// A trainer that takes a workload's steps.
class Attempt {
 public:
  /// It starts from `state`, or without one from the workload's first weights.
  Attempt(Strategy& strategy, const Workload& workload, const TensorMap* state = nullptr)
      : workload_(workload),
        trainer_(strategy, workload.model, workload.optimizer, workload.options) {
    if (state != nullptr) {
      trainer_.restore(*state);
    } else if (!workload.damped.empty()) {
      damp();
    }
  }

  /// Takes steps as a job does, with the host ahead of the device. Returns `graph_replays`.
  std::int64_t fit(std::int64_t steps) {
    const ScratchFolder folder("doctor");
    const FitResult result = trainer_.fit(workload_.data, {.steps = steps,
                                                           .batch_size = workload_.batch_size,
                                                           .shuffle = false,
                                                           .schedule = rising_rate(),
                                                           .out = folder.path() / "run",
                                                           .checkpoints = {.enabled = false}});
    if (result.stopped()) fail("the training was stopped after step {}", result.steps);
    if (trainer_.strategy().rank() != 0) return 0;
    const auto summary = nlohmann::json::parse(std::ifstream(result.out / "summary.json"));
    return summary.value("graph_replays", std::int64_t{0});
  }

  /// Takes the steps after `taken`, up to `last`, and waits for each. Returns the last one's loss.
  double step(std::int64_t taken, std::int64_t last) {
    data::Loader loader = trainer_.loader(workload_.data, {.steps = last,
                                                           .batch_size = workload_.batch_size,
                                                           .shuffle = false,
                                                           .steps_taken = taken});
    const double peak = optim::learning_rate(workload_.optimizer);
    double loss = 0;
    while (const data::Batch* batch = loader.next()) {
      const double lr = rising_rate().rate(peak, taken, step_count);
      const bool has_nan = ++taken == workload_.step_with_nan;
      const Hashes before = has_nan ? hashes() : Hashes();
      const StepResult result = trainer_.step(*batch, {.lr = lr, .number = taken});
      if (result.skipped && !has_nan) fail("the gradient of step {} is not finite", taken);
      if (has_nan && !result.skipped) fail("a NaN in the input did not skip step {}", taken);
      if (has_nan && hashes() != before) fail("the skipped step {} changed the model", taken);
      loss = result.loss;
    }
    return loss;
  }

  LastStep last_step() {
    const double loss = step(step_count - 1, step_count);
    return {loss, trainer_.gradients(), trainer_.state()};
  }

  TensorMap state() { return trainer_.state(); }
  /// Throws unless the ranks' replicas are identical.
  Hashes hashes() { return trainer_.check_replicas(); }

 private:
  void damp() {
    TensorMap first = trainer_.state();
    for (auto& [name, tensor] : first) {
      if (!name.ends_with(workload_.damped)) continue;
      for (float& value : tensor.values<float>()) value *= 0.1F;
    }
    trainer_.restore(first);
  }

  const Workload& workload_;
  Trainer trainer_;
};

/// The norm of an error, relative to the norm of what the reference has changed.
class Distance {
 public:
  /// Without `start`, the change is from zeros.
  void add(const Tensor& found, const Tensor& expected, const Tensor* start = nullptr) {
    if (expected.dtype() != DType::f32) return;
    const auto ours = found.values<float>();
    const auto theirs = expected.values<float>();
    const auto first = start != nullptr ? start->values<float>() : decltype(ours)();
    for (std::size_t index = 0; index < theirs.size(); ++index) {
      const double value = theirs[index];
      const double before = first.empty() ? 0.0 : first[index];
      // A mask among the buffers holds infinities, which cannot be subtracted.
      if (ours[index] != value) error_ += (ours[index] - value) * (ours[index] - value);
      if (before != value) change_ += (before - value) * (before - value);
    }
  }

  /// It is not finite if the reference has changed nothing.
  double value() const { return std::sqrt(error_ / change_); }

 private:
  double error_ = 0;
  double change_ = 0;
};

/// These change by very different amounts, so that the largest would hide the others in one norm.
std::string_view group_of(std::string_view name) {
  if (name.starts_with("optimizer/")) return "the optimizer's state";
  return name.find("running_") != std::string_view::npos ? "the running statistics" : "the weights";
}

struct LayerDistance {
  std::string name;
  double value = 0;
};

/// Returns the weight of a convolution, linear layer or embedding whose gradient differs most.
/// Vectors are left out, since a bias before a normalization has only rounding for a gradient.
LayerDistance worst_layer(const TensorMap& found, const TensorMap& expected) {
  LayerDistance worst;
  for (const auto& [name, tensor] : expected) {
    if (tensor.shape().rank() < 2) continue;
    Distance distance;
    distance.add(found.at(name), tensor);
    // Zeros on both sides give a NaN, which is never the worst.
    if (distance.value() >= worst.value) worst = {name, distance.value()};
  }
  return worst;
}

/// Describes the largest distances, or throws if one is over its bound.
std::string compare_steps(const TensorMap& start, const LastStep& found, const LastStep& expected,
                          double bound, std::string_view reference) {
  std::map<std::string_view, Distance> distances;
  for (const auto& [name, tensor] : expected.gradients)
    distances["the gradient"].add(found.gradients.at(name), tensor);
  for (const auto& [name, tensor] : expected.state) {
    if (tensor.dtype() != DType::f32) continue;
    distances[group_of(name)].add(found.state.at(name), tensor, &start.at(name));
  }
  // A loss is a mean of many terms, whose rounding errors mostly cancel.
  if (!(std::abs(found.loss - expected.loss) <= bound / 10 * std::abs(expected.loss))) {
    fail("the loss of step {} is {:g}, and {:g} {}", step_count, found.loss, expected.loss,
         reference);
  }
  const LayerDistance layer = worst_layer(found.gradients, expected.gradients);
  const std::string worst =
      fmt::format("worst layer {} {:.1e} of {:g}", layer.name, layer.value, layer_bound);
  const auto differs = [&](std::string_view group, std::string_view details) {
    fail("step {} differs from the same step {}, in {}: {}", step_count, reference, group, details);
  };
  const auto describe = [&](double distance) {
    return fmt::format("distance {:.1e} of {:g}, {}", distance, bound, worst);
  };
  double largest = 0;
  for (const auto& [group, distance] : distances) {
    if (!(distance.value() <= bound)) differs(group, describe(distance.value()));
    largest = std::max(largest, distance.value());
  }
  if (layer.value > layer_bound) differs("one layer's gradient", describe(largest));
  return describe(largest);
}

void fit_batch_into(const Device& device, Workload& workload) {
  // A rehearsal on a CPU is bounded by time, and not by memory.
  const std::size_t room =
      device.kind() == DeviceKind::cpu ? std::size_t{256} << 20 : device.available_bytes() / 4 * 3;
  while (workload.batch_size > 1 && workload.batch_size * workload.bytes_per_example > room)
    workload.batch_size /= 2;
}

/// What the device under test has computed.
struct Findings {
  std::int64_t replays = 0;
  TensorMap before_last;
  LastStep last;
};

/// Only one trainer exists at a time, since a large model fills the GPU.
Findings train_on_device(Strategy& strategy, const Workload& workload, bool captures) {
  Findings found;
  // `fit` takes so short a run for diverged if it skips a step.
  const std::int64_t fitted = workload.step_with_nan > 0 ? workload.step_with_nan - 1 : step_count;
  Hashes of_job;
  {
    Attempt job(strategy, workload);
    found.replays = job.fit(fitted);
    if (fitted < step_count) job.step(fitted, step_count);
    of_job = job.hashes();
  }
  if (captures && strategy.rank() == 0 && found.replays != fitted - 1)
    fail("{} of {} steps ran from a graph, expected {}", found.replays, fitted, fitted - 1);
  {
    Attempt again(strategy, workload);
    again.step(0, step_count - 1);
    found.before_last = again.state();
    found.last = again.last_step();
    if (again.hashes() != of_job) fail("two runs of the same training gave different weights");
  }
  Attempt resumed(strategy, workload, &found.before_last);
  resumed.step(step_count - 1, step_count);
  if (resumed.hashes() != of_job) {
    fail("step {} gave different weights {}", step_count,
         captures ? "from a graph than kernel by kernel" : "after a restore");
  }
  return found;
}

}  // namespace

std::string check_training(Communicator& communicator, const StrategyOptions& options,
                           Workload workload, const Expectation& expected) {
  Findings found;
  {
    Strategy strategy(communicator, options);
    const bool can_capture = !expected.inspect || expected.inspect(strategy);
    fit_batch_into(*strategy.context().device, workload);
    found = train_on_device(strategy, workload, can_capture && options.device != DeviceKind::cpu);
  }
  if (communicator.rank() != 0) return "";

  LastStep reference;
  workload.options.update = UpdateMode::replicated;
  run_on_threads(1, [&](Communicator& alone) {
    Strategy strategy(alone,
                      {.device = expected.is_reference_on_device ? options.device : DeviceKind::cpu,
                       .threads = options.threads});
    reference = Attempt(strategy, workload, &found.before_last).last_step();
  });
  const std::string distances =
      compare_steps(found.before_last, found.last, reference, expected.distance,
                    expected.is_reference_on_device ? "in fp32" : "on the CPU");
  return fmt::format("{}, batch {}, {} replays", distances, workload.batch_size, found.replays);
}

}  // namespace lockstep::app::checks
