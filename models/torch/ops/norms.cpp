// Normalization layers.
#include <limits>
#include <utility>

#include <lockstep/nn/layers.hpp>

#include "core/fail.hpp"
#include "models/torch/call.hpp"

namespace lockstep::models::pt2 {
namespace {

using namespace nn;

float epsilon_of(Call& call, double otherwise = 1e-5) {
  return static_cast<float>(call.number("eps", otherwise));
}

/// The tensor with its normalized axes as one. The weights are flattened to match.
Value rows_of(Call& call) {
  const Traced x = call.tensor();
  const auto count = std::ssize(call.integers("normalized_shape"));
  for (std::int64_t dim = -count; dim < 0; ++dim) x.along(dim);
  const Shape shape = x.example_shape();
  const int first = x.example_axis(-count);
  return call.read(x, shape.slice(0, first).append(shape.slice(first, shape.rank()).elements()));
}

Value flat_weight(Call& call, std::string_view name) {
  return call.has(name) ? flatten(call.weight(name)) : Value();
}

/// A value for each channel, in a shape that broadcasts to `x` [channels, ...].
Value for_channels(Value numbers, Value x) {
  Shape shape = numbers.shape();
  while (shape.rank() < x.shape().rank()) shape = shape.append(1);
  return reshape(numbers, shape);
}

Value scaled_and_shifted(Value x, Value weight, Value bias) {
  if (weight) x *= for_channels(weight, x);
  return bias ? x + for_channels(bias, x) : x;
}

/// Calls `norm` on [channels, ...]. Where the first axis is more than the batch, as in batch ×
/// frames, it becomes the second.
template <class Norm>
Results with_channels_first(Call& call, Norm norm) {
  const Traced x = call.tensor();
  x.along(1);
  if (x.size(0) == 1)
    return norm(call.read(x, Shape(Dims(x.sizes().begin() + 1, x.sizes().end()))));
  const Traced moved = x.moved(0, 1);
  return Traced(norm(call.whole(moved)), moved.sizes()).moved(0, 1);
}

/// The name of the buffer in which the layer counts its batches, or none.
std::string counter_of(Call& call) {
  const auto& variables = call.scope().variables;
  const auto mean = variables.find(&call.tensor("running_mean").storage());
  if (mean == variables.end()) reject("has running statistics that are no buffers of the model");
  const std::string counter = mean->second.substr(0, mean->second.rfind('.') + 1) + batch_counter;
  const auto is_it = [&](const auto& variable) { return variable.second == counter; };
  return std::ranges::any_of(variables, is_it) ? counter : "";
}

/// Some models standardize their weights with batch norm.
Results standardize(Call& call) {
  call.ignore({"training", "momentum"});
  if (call.tensor().batch) {
    reject("has no running statistics, so even its evaluation would mix the examples of a batch");
  }
  return with_channels_first(call, [&](Value x) {
    return group_norm(x, x.shape()[0], call.weight("weight"), call.weight("bias"),
                      epsilon_of(call));
  });
}

Results batch_normalize(Call& call) {
  if (!call.has("running_mean")) return standardize(call);
  const BatchNormOptions options{epsilon_of(call), static_cast<float>(call.number("momentum"))};
  const Value weight = call.weight("weight");
  const Value bias = call.weight("bias");
  // These are read as they are, since the layer updates them also under torch.no_grad().
  const auto statistic = [&](std::string_view name) {
    const Traced buffer = call.tensor(name);
    return buffer.read(Shape(buffer.sizes()));
  };
  const Value mean = statistic("running_mean");
  const Value variance = statistic("running_var");
  if (call.flag("training") && !call.tensor().batch) reject("normalizes what is no batch");
  if (call.trains("training") && call.graph().training() &&
      std::exchange(call.tensor("running_mean").storage().is_updated, true)) {
    reject("is called twice in a step. Join its inputs with torch.cat, and call it once");
  }
  return with_channels_first(call, [&](Value x) {
    if (call.flag("training")) {
      return batch_norm(expand_batch(x), weight, bias, mean, variance, options, counter_of(call));
    }
    const Value factor = rsqrt(variance + options.epsilon);
    return scaled_and_shifted(x - for_channels(mean, x), weight ? factor * weight : factor, bias);
  });
}

Results normalize_groups(Call& call, std::int64_t groups) {
  const Traced x = call.tensor();
  for (int axis = 1; axis < x.rank(); ++axis) x.along(axis);
  const Value weight = call.weight("weight");
  const Value bias = call.weight("bias");
  const std::int64_t rows = x.size(0);
  Dims sizes(x.sizes().begin() + x.wrap(1), x.sizes().end());
  if (rows == 1)
    return group_norm(call.read(x, Shape(sizes)), groups, weight, bias, epsilon_of(call));
  // Each row has groups of its own, and the same weights.
  sizes[0] *= rows;
  const auto tiled = [&](Value row) {
    return row ? flatten(expand(row, row.shape().prepend(rows))) : row;
  };
  return group_norm(call.read(x, Shape(sizes)), groups * rows, tiled(weight), tiled(bias),
                    epsilon_of(call));
}

}  // namespace

void add_norm_rules(Rules& rules) {
  add(rules, "layer_norm native_layer_norm", [](Call& call) {
    return layer_norm(rows_of(call), flat_weight(call, "weight"), flat_weight(call, "bias"),
                      epsilon_of(call));
  });
  add(rules, "rms_norm", [](Call& call) {
    return rms_norm(rows_of(call), flat_weight(call, "weight"),
                    epsilon_of(call, std::numeric_limits<float>::epsilon()));
  });
  add(rules,
      "batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional "
      "_native_batch_norm_legit_no_training",
      batch_normalize);
  add(rules, "group_norm native_group_norm", [](Call& call) {
    call.ignore({"N", "C", "HxW"});
    return normalize_groups(call, call.integer(call.has("group") ? "group" : "num_groups"));
  });
  add(rules, "instance_norm", [](Call& call) {
    call.ignore({"use_input_stats", "momentum"});
    if (call.has("running_mean")) reject("tracks running statistics");
    return normalize_groups(call, call.tensor().size(1));
  });
}

}  // namespace lockstep::models::pt2
