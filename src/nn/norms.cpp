// Batch norm and layer norm.
//
// Batch norm is recorded as a few small nodes, so that the synchronized form is the local one with
// an all-reduce in each direction:
//
//   forward    x ─► moments ─► [all-reduce] ─► mean, variance ─► normalize
//   backward  dy ─► sums    ─► [all-reduce] ─► dx
//
// The sums carry their own count, so uneven and empty ranks need no care.
#include <lockstep/nn/init.hpp>
#include <lockstep/nn/layers.hpp>

#include "core/fail.hpp"
#include "graph/builtin.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

ValueType sums_type(Value x) {
  return {DType::f64, {1 + 2 * x.shape()[0]}, false};
}

/// The sums over all examples that are normalized together: those of all ranks if batch norm is
/// synchronized.
Value pooled(Value sums) {
  const RecordOptions& options = GraphInternals::program_of(sums.graph()).options;
  return options.batch_norm == BatchNorm::sync ? all_reduce(sums) : sums;
}

/// Takes x, mean, variance, weight and bias. Its backward rule also accounts for the way in which
/// the statistics depend on x, so they get no gradient of their own.
class Normalize final : public Builtin<kernels::BatchNorm> {
 public:
  Normalize(const kernels::BatchNorm& spec, bool batch_statistics)
      : Builtin(spec), batch_statistics_(batch_statistics) {}

  std::string describe() const override {
    return fmt::format("batch norm (epsilon {}){}{}", spec().epsilon,
                       spec().residual ? " + residual" : "", spec().relu ? " + relu" : "");
  }

  Traits traits() const override {
    Traits traits{.layout = LayoutRule::image, .overwrites = {0}};
    if (spec().residual) traits.overwrites.push_back(residual);
    return traits;
  }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0]};
  }

  void backward(Backward& pass) const override {
    // Without a residual the kernels find the ReLU's mask from x, which they read anyway.
    const bool masks = spec().relu && !spec().residual;
    const Value dy = gradient_before_relu(pass, spec().relu && spec().residual);
    const Value x = pass.inputs[0];
    std::vector inputs{dy};
    inputs.insert(inputs.end(), pass.inputs.begin(), pass.inputs.begin() + residual);

    const ValueType per_channel = pass.inputs[weight].type();
    const std::vector<Value> sums = call({"batch norm backward sums",
                                          kernels::BatchNormBackwardSums{spec().epsilon, masks},
                                          inputs,
                                          {sums_type(x), per_channel, per_channel},
                                          {.layout = LayoutRule::image}});
    if (batch_statistics_) inputs.push_back(pooled(sums[0]));
    pass.input_gradients[0] =
        call({"batch norm backward",
              kernels::BatchNormBackward{spec().epsilon, masks, batch_statistics_},
              inputs,
              {x.type()},
              {.layout = LayoutRule::image, .overwrites = {0, 1}}})[0];
    pass.input_gradients[weight] = sums[1];
    pass.input_gradients[bias] = sums[2];
    if (spec().residual) pass.input_gradients[residual] = dy;
  }

  std::shared_ptr<const Operation> fuse(const Operation& next) const override {
    const auto fused = fold_residual_or_relu(spec(), next);
    return fused ? std::make_shared<Normalize>(*fused, batch_statistics_) : nullptr;
  }

 private:
  static constexpr std::size_t weight = 3;
  static constexpr std::size_t bias = 4;
  static constexpr std::size_t residual = 5;

  bool batch_statistics_;
};

/// The batch's mean and variance, and this pass's shares of the running ones.
std::vector<Value> statistics_of(Value x, Value running_mean, Value running_variance) {
  const Value own = call({"batch norm moments",
                          kernels::BatchMoments{},
                          {x},
                          {sums_type(x)},
                          {.layout = LayoutRule::image}})[0];
  const std::int64_t channels = x.shape()[0];
  return call({"batch norm statistics",
               kernels::BatchStatistics{x.shape().elements() / channels},
               {pooled(own), own, running_mean, running_variance},
               std::vector<ValueType>(4, {DType::f32, {channels}, false})});
}

class LayerNorm final : public Builtin<kernels::LayerNorm> {
 public:
  using Builtin::Builtin;

  std::string describe() const override {
    return fmt::format("layer norm (epsilon {})", spec().epsilon);
  }

  std::vector<ValueType> outputs(std::span<const ValueType> inputs) const override {
    return {inputs[0], inputs[0].with(inputs[0].shape.with(-1, 2))};
  }

  void backward(Backward& pass) const override {
    const Value x = pass.inputs[0];
    const Value weight = pass.inputs[1];
    pass.input_gradients = call({"layer norm backward",
                                 kernels::LayerNormBackward{},
                                 {pass.output_gradients[0], x, weight, pass.outputs[1]},
                                 {x.type(), weight.type(), weight.type()},
                                 {.overwrites = {0}}});
  }
};

}  // namespace

Value batch_norm(std::string_view name, Value x, const BatchNormOptions& options) {
  require_floats(name, x.type());
  if (!x.type().per_example || (x.shape().rank() != 1 && x.shape().rank() != 3)) {
    reject("{}: expected [channels, height, width] or [channels], found {}", name,
           to_string(x.shape()));
  }
  Graph& graph = x.graph();
  const std::int64_t channels = x.shape()[0];
  const auto [weight, bias] = norm_parameters(name, graph, channels, options.epsilon);
  Value mean = graph.buffer(member(name, "running_mean"), {channels});
  Value variance = graph.buffer(member(name, "running_var"), {channels}, init::constant(1));
  count_steps(graph, member(name, "num_batches_tracked"));

  const bool batch_statistics = graph.training() && !(is_frozen(mean) && is_frozen(variance));
  if (batch_statistics) {
    const std::vector<Value> batch = statistics_of(x, mean, variance);
    track_running_average(std::exchange(mean, batch[0]), batch[2], options.momentum);
    track_running_average(std::exchange(variance, batch[1]), batch[3], options.momentum);
  }
  return graph.apply(
      std::make_shared<Normalize>(kernels::BatchNorm{options.epsilon}, batch_statistics),
      {x, mean, variance, weight, bias})[0];
}

Value layer_norm(std::string_view name, Value x, float epsilon) {
  require_floats(name, x.type(), x.type().per_example ? 1 : 2);
  const auto [weight, bias] = norm_parameters(name, x.graph(), x.shape()[-1], epsilon);
  return record<LayerNorm>(kernels::LayerNorm{epsilon}, {x, weight, bias});
}

}  // namespace lockstep::nn
