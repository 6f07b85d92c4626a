#include "train/local_rounds.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <exception>
#include <limits>

#include "train/backends.hpp"
#include "train/internals.hpp"

namespace lockstep {

LocalRounds::LocalRounds(Replica& replica, Stepper& stepper)
    : replica_(replica),
      stepper_(stepper),
      communicator_(replica.strategy().communicator()),
      sums_(*backend_of(replica.strategy()).sums),
      weight_(device_of(replica.strategy())),
      averaged_event_(device_of(replica.strategy()).make_event()),
      reports_(communicator_.size()) {
  Device& device = device_of(replica.strategy());
  const auto keep = [&](void* present, std::size_t bytes) {
    kept_.push_back({present, device.allocate(bytes)});
  };
  const auto average = [&](float* values, std::int64_t count) {
    const TensorRef all{{DType::f32, {count}}, values};
    averaged_.push_back(
        {std::span(values, count),
         {device, kernels::Scale{}, {all, {{DType::f32, {1}}, weight_.device()}}, {all}}});
  };
  const Variables& variables = replica.variables();
  keep(variables.arena(), padded_end(variables.slots()) * sizeof(float));
  average(variables.arena(), padded_end(variables.reduced()));
  for (const optim::State& array : stepper.update().state()) {
    keep(array.values.data(), array.values.bytes());
    average(array.values.as<float>(),
            static_cast<std::int64_t>(array.values.bytes() / sizeof(float)));
  }
  keep(stepper.update().decision(), sizeof(UpdateDecision));
}

LocalRounds::~LocalRounds() {
  if (std::uncaught_exceptions() > 0) sums_.abandon();
  drain(replica_.stream());
}

void LocalRounds::start(const data::Batch& batch, double lr, const StepOptions& options) {
  if (!under_way_) {
    reports_[communicator_.rank()] = {};
    losses_.fill({});
    for (const auto& [present, earlier] : kept_)
      replica_.stream().copy(earlier.data(), present, earlier.bytes());
  }
  stepper_.start(batch, lr, options);
  // One step behind, so that a GPU never idles.
  if (under_way_) absorb(stepper_.finish());
  under_way_ = true;
  communicator_.keep_alive();
}

void LocalRounds::absorb(const StepResult& step) {
  Report& own = reports_[communicator_.rank()];
  const auto examples = static_cast<double>(step.examples);
  own.examples += examples;
  own.flags = static_cast<std::uint16_t>(own.flags) | step.flags;
  own.vetoes += step.vetoed ? 1 : 0;
  own.non_finite += std::isfinite(step.gradient_norm) ? 0 : 1;
  if (step.skipped) return;
  own.learnt += examples;
  own.commits += 1;
  own.loss.sum += step.loss * static_cast<double>(step.targets);
  own.loss.count += static_cast<double>(step.targets);
  own.gradient_norms += step.gradient_norm * examples;
  for (std::size_t index = 0; index < losses_.size(); ++index) {
    losses_[index].sum += stepper_.loss_tallies()[index].sum;
    losses_[index].count += stepper_.loss_tallies()[index].count;
  }
}

StepResult LocalRounds::finish() {
  absorb(stepper_.finish());
  under_way_ = false;
  constexpr std::int64_t doubles = sizeof(Report) / sizeof(double);
  communicator_.all_gather({reports_.data(), std::ssize(reports_) * doubles, DType::f64});

  StepResult result = summarize();
  if (stepper_.losses().named()) {
    communicator_.all_reduce({losses_.data(), 2 * std::ssize(losses_), DType::f64});
    if (!result.non_finite_ranks.empty()) losses_.fill({});
    stepper_.losses().report(losses_, result);
  }
  if (result.skipped) {
    for (const auto& [present, earlier] : kept_)
      replica_.stream().copy(present, earlier.data(), earlier.bytes());
    return result;
  }
  double learnt = 0;
  for (const Report& report : reports_) learnt += report.learnt;
  average(reports_[communicator_.rank()].learnt / learnt);
  mirror_counters();
  return result;
}

StepResult LocalRounds::summarize() const {
  StepResult result;
  Tally loss;
  Tally norms;
  for (int rank = 0; rank < communicator_.size(); ++rank) {
    const Report& report = reports_[rank];
    result.examples += static_cast<std::int64_t>(report.examples);
    result.flags |= static_cast<std::uint16_t>(report.flags);
    result.vetoed |= report.vetoes > 0;
    if (report.non_finite > 0) result.non_finite_ranks.push_back(rank);
    loss = {loss.sum + report.loss.sum, loss.count + report.loss.count};
    norms = {norms.sum + report.gradient_norms, norms.count + report.learnt};
  }
  const bool finite = result.non_finite_ranks.empty();
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  result.loss = finite ? mean_of(loss) : nan;
  result.gradient_norm = finite ? norms.sum / std::max(norms.count, 1.0) : nan;
  result.targets = static_cast<std::int64_t>(loss.count);
  result.skipped = !finite || result.vetoed || norms.count == 0;
  return result;
}

void LocalRounds::average(double weight) {
  Stream& stream = replica_.stream();
  weight_.host() = static_cast<float>(weight);
  weight_.upload(stream);
  for (const auto& [values, scale] : averaged_) {
    scale.run(stream);
    sums_.start(values, {}, stream);
  }
  sums_.join(stream);
  stream.record(*averaged_event_);
  sums_.wait(*averaged_event_);
}

/// A rank that ran out of examples has counted fewer steps. All go on from the most.
void LocalRounds::mirror_counters() {
  const auto [fewest, most] = std::ranges::minmax_element(reports_, {}, &Report::commits);
  if (fewest->commits == most->commits) return;
  Stream& stream = replica_.stream();
  const auto mirror = [&, root = static_cast<int>(most - reports_.begin())](void* counter) {
    std::array<std::int64_t, 1> steps{};
    stream.copy(steps.data(), counter, sizeof(steps));
    stream.synchronize();
    communicator_.broadcast(steps, root);
    stream.copy(counter, steps.data(), sizeof(steps));
    stream.synchronize();
  };
  mirror(&stepper_.update().decision()->commits);
  const Variables& variables = replica_.variables();
  for (const Slot& slot : variables.slots()) {
    if (slot.variable->kind == Variable::Kind::counter) mirror(variables.address(slot));
  }
}

std::size_t LocalRounds::bytes() const {
  std::size_t bytes = 0;
  for (const Kept& kept : kept_) bytes += kept.earlier.bytes();
  return bytes;
}

}  // namespace lockstep
