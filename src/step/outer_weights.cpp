#include "step/outer_weights.hpp"

#include <algorithm>

#include "graph/expression.hpp"

namespace lockstep {
namespace {

/// More would even out the traffic no further, and each takes two kernels.
constexpr std::int64_t most_fragments = 256;
/// Fragments begin on cache lines, as the parameters do.
constexpr std::int64_t fragment_grain = 64 / sizeof(float);

/// `formula` turns one expression for each input into one for each output.
template <class Formula>
BoundKernel bind_map(Device& device, const std::vector<TensorRef>& inputs,
                     const std::vector<TensorRef>& outputs, const Formula& formula) {
  MapWriter writer;
  std::vector<Expression> loads(inputs.size());
  for (int index = 0; Expression & load : loads) load = writer.load(index++);
  const WrittenMap written = writer.finish(formula(loads));
  std::vector<TensorRef> loaded;
  for (const int index : written.inputs) loaded.push_back(inputs[index]);
  return {device, written.map, loaded, outputs};
}

}  // namespace

OuterWeights::OuterWeights(Device& device, std::span<float> own, OuterOptimizer optimizer,
                           std::int64_t steps_per_round, std::size_t slots)
    : own_(own),
      steps_per_round_(steps_per_round),
      weights_(device.allocate(own.size_bytes())),
      velocity_(device.allocate(own.size_bytes())),
      factors_(device.allocate_staging(slots * sizeof(Factors))),
      factor_(device.allocate(sizeof(float))) {
  const std::int64_t grains = std::ssize(own) / fragment_grain;
  const std::int64_t count = std::min({steps_per_round, most_fragments, grains});
  largest_ = ceil_div(grains, count) * fragment_grain;
  departed_ = device.allocate(slots * largest_ * sizeof(float));
  change_ = device.allocate(largest_ * sizeof(float));
  at_departure_ = device.allocate(largest_ * sizeof(float));
  const auto begin_of = [&](std::int64_t index) { return index * grains / count * fragment_grain; };
  for (std::int64_t index = 0; index < count; ++index) {
    fragments_.push_back(bind(device, {begin_of(index), begin_of(index + 1)}, optimizer));
  }
}

/// Maps round alike on every device, so the outer weights are identical on unlike ranks too.
OuterWeights::Fragment OuterWeights::bind(Device& device, Range elements,
                                          OuterOptimizer optimizer) const {
  const TensorType type{DType::f32, {elements.size()}};
  const TensorRef own{type, own_.data() + elements.begin};
  const TensorRef outer{type, weights() + elements.begin};
  const TensorRef speed{type, velocity() + elements.begin};
  const TensorRef change{type, change_.data()};
  const TensorRef at_departure{type, at_departure_.data()};
  const TensorRef factor{{DType::f32, {1}}, factor_.data()};
  const auto lr = static_cast<float>(optimizer.lr);
  const auto momentum = static_cast<float>(optimizer.momentum);
  return {elements,
          bind_map(device, {factor, outer, own}, {change},
                   [](const auto& x) { return std::vector{x[0] * (x[1] - x[2])}; }),
          bind_map(device, {factor, change, speed, outer, own, at_departure}, {speed, outer, own},
                   [&](const auto& x) {
                     const Expression d = x[0] * x[1];
                     const Expression v = momentum * x[2] + d;
                     const Expression w = x[3] - lr * (d + momentum * v);
                     return std::vector{v, w, w + (x[4] - x[5])};
                   })};
}

/// The fragments are spread evenly over the round, and the last one ends it.
std::optional<std::size_t> OuterWeights::fragment_after(std::int64_t step) const {
  const std::int64_t place = step % steps_per_round_;
  const std::int64_t before = place * std::ssize(fragments_) / steps_per_round_;
  const std::int64_t after = (place + 1) * std::ssize(fragments_) / steps_per_round_;
  if (before == after) return std::nullopt;
  return before;
}

void OuterWeights::start_from_own(Stream& stream) const {
  stream.copy(weights(), own_.data(), own_.size_bytes());
}

void OuterWeights::depart(std::size_t fragment, std::size_t slot, double examples, float* to,
                          Stream& stream) {
  const Fragment& part = fragments_[fragment];
  const std::size_t bytes = part.elements.size() * sizeof(float);
  float& factor = factors_.as<Factors>()[slot].at_departure = static_cast<float>(examples);
  stream.copy(factor_.data(), &factor, sizeof(float));
  part.change.run(stream);
  stream.copy(to, change_.data(), bytes);
  stream.copy(departed(slot), &own_[part.elements.begin], bytes);
}

void OuterWeights::land(std::size_t fragment, std::size_t slot, double examples, const float* sum,
                        Stream& stream) {
  const Fragment& part = fragments_[fragment];
  const std::size_t bytes = part.elements.size() * sizeof(float);
  float& factor = factors_.as<Factors>()[slot].at_landing = static_cast<float>(1 / examples);
  stream.copy(factor_.data(), &factor, sizeof(float));
  stream.copy(change_.data(), sum, bytes);
  stream.copy(at_departure_.data(), departed(slot), bytes);
  part.outer_step.run(stream);
}

std::size_t OuterWeights::bytes() const {
  return weights_.bytes() + velocity_.bytes() + departed_.bytes() + change_.bytes() +
         at_departure_.bytes();
}

}  // namespace lockstep
