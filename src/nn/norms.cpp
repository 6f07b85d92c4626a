// The normalization layers. Batch norm and layer norm have fused kernels beside their compositions.
//
// Fused batch norm is recorded as a few small nodes, so that the synchronized form is the local one
// with an all-reduce in each direction:
//
//   forward    x ─► moments ─► [all-reduce] ─► mean, variance ─► normalize
//   backward  dy ─► sums    ─► [all-reduce] ─► dx
//
// The sums carry their own count, so uneven and empty ranks need no care.
#include <lockstep/nn/init.hpp>
#include <lockstep/nn/layers.hpp>
#include <lockstep/nn/ops.hpp>

#include "core/fail.hpp"
#include "graph/builtin.hpp"
#include "graph/rearrange.hpp"
#include "nn/rules.hpp"

namespace lockstep::nn {
namespace {

void check_norm(std::string_view name, Value x, float epsilon) {
  require_floats(name, x.type(), 1);
  if (!(epsilon > 0 && epsilon <= 1)) {
    reject("{}: expected an epsilon above 0 and at most 1, found {}", name, epsilon);
  }
}

Value norm_weight(std::string_view name, Graph& graph, std::int64_t size) {
  return graph.parameter(member(name, "weight"), {size}, {init::constant(1), false});
}

Value norm_bias(std::string_view name, Graph& graph, std::int64_t size) {
  return graph.parameter(member(name, "bias"), {size}, {.decays = false});
}

void check_affine(std::string_view who, Value x, int axis, Value weight, Value bias) {
  require_operand(who, "weight", weight, {x.shape()[axis]}, x);
  require_operand(who, "bias", bias, {x.shape()[axis]}, x);
}

void check_groups(std::string_view name, Value x, std::int64_t groups) {
  if (groups < 1 || x.shape()[0] % groups != 0) {
    reject("{}: {} groups do not divide the {} channels of {}{}", name, groups, x.shape()[0],
           to_string(x.shape()), origins_of({x}));
  }
  if (x.shape().elements() == groups) {
    reject("{}: each of the {} groups of {} has one value, and one value has no variance{}", name,
           groups, to_string(x.shape()), origins_of({x}));
  }
}

/// The fused kernels always take a weight and a bias.
Value or_filled(Value given, Graph& graph, std::int64_t size, float number) {
  return given ? given : full(graph, {size}, number);
}

/// The shape [channels, 1, ...], which broadcasts over the positions of `x`.
Shape channel_shape(Value x) {
  return with_rank({}, x.shape().rank()).with(0, x.shape()[0]);
}

Value by_channel(Value vector, Value x) {
  return view_as(vector, channel_shape(x));
}

std::int64_t positions_of(Value x) {
  return x.shape().elements() / x.shape()[0];
}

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

/// The mean and the variance of each channel.
struct Moments {
  Value mean;
  Value variance;
};

/// The batch's moments, and this pass's shares of the running ones, as kernels::BatchStatistics
/// defines them.
struct Statistics {
  Moments batch;
  Moments shares;
};

Statistics fused_statistics(Value x, const Moments& running) {
  const Value own = call({"batch norm moments",
                          kernels::BatchMoments{},
                          {x},
                          {sums_type(x)},
                          {.layout = LayoutRule::image}})[0];
  const std::vector<Value> results =
      call({"batch norm statistics",
            kernels::BatchStatistics{positions_of(x)},
            {pooled(own), own, running.mean, running.variance},
            std::vector<ValueType>(4, {DType::f32, {x.shape()[0]}, false})});
  return {{results[0], results[1]}, {results[2], results[3]}};
}

/// Sums in f32 would cancel in the mean square less the squared mean, so this takes two passes.
Statistics composed_statistics(Value x, const Moments& running) {
  const auto over_ranks = [](Value sums) {
    return broadcast_to(pooled(broadcast_to(sums, {DType::f64, sums.shape(), false})), sums.type());
  };
  const auto over_batch = [&](Value terms) {
    return over_ranks(flatten(sum_to(terms, channel_shape(x), false, "batch norm sum")));
  };
  const Value ones = broadcast(full(x.graph(), {}, 1.0), {}, true);
  const Value examples = sum_to(ones, {}, false, "batch norm count");
  const Value count = over_ranks(examples) * positions_of(x);
  const Value mean = over_batch(x) / maximum(count, 1);
  const Value squares = over_batch(square(x - by_channel(mean, x)));
  return {{mean, squares / maximum(count, 1)},
          {examples * where(count > 1, mean, running.mean),
           examples * where(count > 1, squares / (count - 1), running.variance)}};
}

/// The same memory with the positions in another shape. The fused kernels take only images.
Value with_positions(Value x, const Shape& positions) {
  if (x.shape() == positions.prepend(x.shape()[0])) return x;
  return channels_first(view_as(channels_last(x), positions.append(x.shape()[0])));
}

/// The mean of each channel's group, as [channels, 1, ...].
Value group_mean(Value x, std::int64_t groups) {
  const std::int64_t members = x.shape()[0] / groups;
  const float share = 1 / static_cast<float>(members * positions_of(x));
  const Value sums = sum_to(x, channel_shape(x), x.type().per_example, "group mean", share);
  if (members == 1) return sums;
  const Value grouped = view_as(sums, {groups, members});
  return by_channel(expand(sum(grouped, 1, keepdim), grouped.shape()), x);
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
  check_norm(name, x, options.epsilon);
  Graph& graph = x.graph();
  const std::int64_t channels = x.shape()[0];
  const Value weight = norm_weight(name, graph, channels);
  const Value bias = norm_bias(name, graph, channels);
  const Value mean = graph.buffer(member(name, "running_mean"), {channels});
  const Value variance = graph.buffer(member(name, "running_var"), {channels}, init::constant(1));
  return batch_norm(x, weight, bias, mean, variance, options, member(name, "num_batches_tracked"));
}

Value batch_norm(Value x, Value weight, Value bias, Value running_mean, Value running_var,
                 const BatchNormOptions& options, std::string_view counter) {
  check_norm("batch_norm", x, options.epsilon);
  check_affine("batch_norm", x, 0, weight, bias);
  Graph& graph = x.graph();
  const Shape shape = x.shape();
  if (!running_mean || !running_var) reject("batch_norm: evaluation needs running statistics");
  require_operand("batch_norm", "running mean", running_mean, {shape[0]}, x);
  require_operand("batch_norm", "running variance", running_var, {shape[0]}, x);
  if (!x.type().per_example || !are_shared({weight, bias, running_mean, running_var})) {
    reject("batch_norm: batch norm applies to examples, with parameters that they all share{}",
           origins_of({x}));
  }
  if (!counter.empty()) count_steps(graph, counter);
  weight = or_filled(weight, graph, shape[0], 1);
  bias = or_filled(bias, graph, shape[0], 0);

  Moments moments{running_mean, running_var};
  const kernels::BatchNorm spec{options.epsilon};
  const bool fused = has_kernel(graph, spec);
  if (fused && shape.rank() > 1) x = with_positions(x, {positions_of(x) / shape[-1], shape[-1]});
  const bool batch_statistics =
      graph.training() && !(is_frozen(moments.mean) && is_frozen(moments.variance));
  if (batch_statistics) {
    const auto [batch, shares] = (fused ? fused_statistics : composed_statistics)(x, moments);
    track_running_average(moments.mean, shares.mean, options.momentum);
    track_running_average(moments.variance, shares.variance, options.momentum);
    moments = batch;
  }
  if (!fused) {
    const Value factor = weight * rsqrt(moments.variance + options.epsilon);
    return (x - by_channel(moments.mean, x)) * by_channel(factor, x) + by_channel(bias, x);
  }
  const Value y = graph.apply(std::make_shared<Normalize>(spec, batch_statistics),
                              {x, moments.mean, moments.variance, weight, bias})[0];
  return with_positions(y, shape.slice(1, shape.rank()));
}

Value layer_norm(std::string_view name, Value x, float epsilon) {
  check_norm(name, x, epsilon);
  const Value weight = norm_weight(name, x.graph(), x.shape()[-1]);
  return layer_norm(x, weight, norm_bias(name, x.graph(), x.shape()[-1]), epsilon);
}

Value layer_norm(Value x, Value weight, Value bias, float epsilon) {
  check_norm("layer_norm", x, epsilon);
  check_affine("layer_norm", x, -1, weight, bias);
  weight = or_filled(weight, x.graph(), x.shape()[-1], 1);
  bias = or_filled(bias, x.graph(), x.shape()[-1], 0);
  const kernels::LayerNorm spec{epsilon};
  const bool has_rows = x.type().per_example || x.shape().rank() > 1;
  if (has_rows && are_shared({weight, bias}) && has_kernel(x.graph(), spec)) {
    return record<LayerNorm>(spec, {x, weight, bias});
  }
  return rms_norm(x - mean(x, -1, keepdim), weight, epsilon) + bias;
}

Value rms_norm(std::string_view name, Value x, float epsilon) {
  check_norm(name, x, epsilon);
  return rms_norm(x, norm_weight(name, x.graph(), x.shape()[-1]), epsilon);
}

Value rms_norm(Value x, Value weight, float epsilon) {
  check_norm("rms_norm", x, epsilon);
  check_affine("rms_norm", x, -1, weight, {});
  const Value y = x * rsqrt(mean(square(x), -1, keepdim) + epsilon);
  return weight ? y * weight : y;
}

Value group_norm(std::string_view name, Value x, std::int64_t groups,
                 const GroupNormOptions& options) {
  check_norm(name, x, options.epsilon);
  check_groups(name, x, groups);
  if (!options.affine) return group_norm(x, groups, {}, {}, options.epsilon);
  const Value weight = norm_weight(name, x.graph(), x.shape()[0]);
  return group_norm(x, groups, weight, norm_bias(name, x.graph(), x.shape()[0]), options.epsilon);
}

Value group_norm(Value x, std::int64_t groups, Value weight, Value bias, float epsilon) {
  check_norm("group_norm", x, epsilon);
  check_groups("group_norm", x, groups);
  check_affine("group_norm", x, 0, weight, bias);
  const Value centered = x - group_mean(x, groups);
  Value factor = rsqrt(group_mean(square(centered), groups) + epsilon);
  if (weight) factor *= by_channel(weight, x);
  const Value y = centered * factor;
  return bias ? y + by_channel(bias, x) : y;
}

Value instance_norm(std::string_view name, Value x, const InstanceNormOptions& options) {
  require_floats(name, x.type(), 2);
  return group_norm(name, x, x.shape()[0], {options.epsilon, options.affine});
}

}  // namespace lockstep::nn
