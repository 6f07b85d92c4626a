// Local SGD. In a round, each rank takes some steps by its own gradient, and talks to no other.
// Then every weight, running statistic and array of the optimizer's state becomes
//
//   sum over ranks r of (n_r / n) x_r,
//
// where n_r counts the examples that rank r has learnt from in the round, and n those of all.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "runtime/agreement.hpp"
#include "step/gradient_sync.hpp"
#include "step/train_step.hpp"

namespace lockstep {
namespace {

/// What one rank's steps in a round came to.
struct RoundReport {
  std::int64_t examples = 0;
  /// The steps that changed the weights, and their examples.
  std::int64_t commits = 0;
  double learnt = 0;
  Tally loss;
  /// The sum of each step's gradient norm times its examples.
  double gradient_norms = 0;
  std::uint16_t flags = 0;
  bool vetoed = false;
  bool finite = true;
};

StepResult combine_reports(std::span<const RoundReport> reports) {
  StepResult result;
  Tally loss;
  Tally norms;
  for (int rank = 0; const RoundReport& report : reports) {
    result.examples += report.examples;
    result.flags |= report.flags;
    result.vetoed |= report.vetoed;
    if (!report.finite) result.non_finite_ranks.push_back(rank);
    loss = {loss.sum + report.loss.sum, loss.count + report.loss.count};
    norms = {norms.sum + report.gradient_norms, norms.count + report.learnt};
    ++rank;
  }
  const bool finite = result.non_finite_ranks.empty();
  constexpr double nan = std::numeric_limits<double>::quiet_NaN();
  result.loss = finite ? mean_of(loss) : nan;
  result.gradient_norm = finite ? norms.sum / std::max(norms.count, 1.0) : nan;
  result.targets = loss.count;
  result.skipped = !finite || result.vetoed || norms.count == 0;
  return result;
}

class LocalSgd final : public GradientSync {
 public:
  LocalSgd(Context& context, std::int64_t steps_per_round)
      : GradientSync(context, Compression::none,
                     {.steps_per_round = steps_per_round,
                      .may_run_ahead = false,
                      .allows_balancing = false,
                      .could_send_less = false}),
        own_collectives_(
            collectives::make_local_collectives(context.communicator, *context.device)),
        weight_(*context.device),
        averaging_done_(context.device->make_event()),
        reports_(context.ranks()) {}

  DeviceCollectives& collectives() const override { return *own_collectives_; }

  Buffer allocate_parameters(std::size_t bytes) override {
    return context_.collectives->allocate(bytes);
  }

  void attach(TrainStep& step) override {
    Device& device = *context_.device;
    const auto back_up = [&](void* live, std::size_t bytes) {
      backups_.push_back({live, device.allocate(bytes)});
    };
    const auto average = [&](float* values, std::int64_t count) {
      const TensorRef all{{DType::f32, {count}}, values};
      const TensorRef weight{{DType::f32, {1}}, weight_.device()};
      averaged_.push_back(
          {std::span(values, count), {device, kernels::Scale{}, {all, weight}, {all}}});
    };
    const ParameterArena& arena = step.replica().parameters();
    back_up(arena.data(), padded_end(arena.saved()) * sizeof(float));
    average(arena.data(), padded_end(arena.reduced()));
    std::vector<std::span<float>> state;
    for (const Buffer& array : step.update().state_buffers()) {
      state.emplace_back(array.as<float>(), array.bytes() / sizeof(float));
    }
    if (!arena.average().empty()) state.push_back(arena.average());
    for (const std::span<float> array : state) {
      back_up(array.data(), array.size_bytes());
      average(array.data(), std::ssize(array));
    }
    back_up(step.update().decision(), sizeof(UpdateDecision));
  }

  std::size_t bytes() const override {
    std::size_t bytes = 0;
    for (const Backup& backup : backups_) bytes += backup.copy.bytes();
    return bytes;
  }

  void before_step(TrainStep& step) override {
    if (step.in_flight() == 0) begin_round(step.replica().stream());
    // Results are collected as late as can be, so that a GPU never idles.
    if (step.in_flight() == TrainStep::most_in_flight) collect_oldest(step);
    // The ranks cannot meet within a round, however long it takes.
    context_.communicator.keep_alive();
  }

  void all_reduce_counts(Elements /*counts*/) override {}

  /// A rank with a veto, or with a gradient that was not finite, voids the round for all.
  StepResult finish(TrainStep& step) override {
    do {
      collect_oldest(step);
    } while (step.in_flight() > 0);
    all_gather_in_place(context_.communicator, reports_);
    StepResult result = combine_reports(reports_);
    if (step.losses().named()) {
      context_.communicator.all_reduce({losses_.data(), 2 * std::ssize(losses_), DType::f64});
      if (!result.non_finite_ranks.empty()) losses_.fill({});
      step.losses().report(losses_, result);
    }
    Stream& stream = step.replica().stream();
    if (result.skipped) {
      for (const auto& [live, copy] : backups_) stream.copy(live, copy.data(), copy.bytes());
    } else {
      average_weights(stream);
      broadcast_counters(step);
    }
    return result;
  }

  void abandon() noexcept override {
    context_.collectives->abandon();
    own_collectives_->abandon();
  }

 private:
  /// Device memory that steps change, and what it held when the round began.
  struct Backup {
    void* live = nullptr;
    Buffer copy;
  };
  /// Floats that the ranks average, and the kernel that multiplies them by this rank's weight.
  struct Averaged {
    std::span<float> values;
    BoundKernel scale;
  };

  void begin_round(Stream& stream) {
    reports_[context_.rank()] = {};
    losses_.fill({});
    for (const auto& [live, copy] : backups_) stream.copy(copy.data(), live, copy.bytes());
  }

  void collect_oldest(TrainStep& step) {
    const StepResult result = step.wait_for_oldest();
    RoundReport& own = reports_[context_.rank()];
    own.examples += result.examples;
    own.flags |= result.flags;
    own.vetoed |= result.vetoed;
    own.finite &= std::isfinite(result.gradient_norm);
    if (result.skipped) return;
    ++own.commits;
    own.learnt += static_cast<double>(result.examples);
    own.loss.sum += result.loss * result.targets;
    own.loss.count += result.targets;
    own.gradient_norms += result.gradient_norm * static_cast<double>(result.examples);
    for (std::size_t index = 0; index < losses_.size(); ++index) {
      losses_[index].sum += step.loss_tallies()[index].sum;
      losses_[index].count += step.loss_tallies()[index].count;
    }
  }

  void average_weights(Stream& stream) {
    double learnt = 0;
    for (const RoundReport& report : reports_) learnt += report.learnt;
    weight_.host() = static_cast<float>(reports_[context_.rank()].learnt / learnt);
    weight_.upload(stream);
    DeviceCollectives& all_ranks = *context_.collectives;
    for (const auto& [values, scale] : averaged_) {
      scale.run(stream);
      all_ranks.start(values, {}, stream);
    }
    all_ranks.join(stream);
    stream.record(*averaging_done_);
    all_ranks.wait(*averaging_done_);
  }

  /// A rank that ran out of examples has counted fewer steps. All go on from the highest count.
  void broadcast_counters(TrainStep& step) {
    const auto [fewest, most] = std::ranges::minmax_element(reports_, {}, &RoundReport::commits);
    if (fewest->commits == most->commits) return;
    Stream& stream = step.replica().stream();
    const auto broadcast = [&, root = static_cast<int>(most - reports_.begin())](void* counter) {
      std::array<std::int64_t, 1> steps{};
      copy_and_wait(stream, steps.data(), counter, sizeof(steps));
      context_.communicator.broadcast(steps, root);
      copy_and_wait(stream, counter, steps.data(), sizeof(steps));
    };
    broadcast(&step.update().decision()->commits);
    const ParameterArena& arena = step.replica().parameters();
    for (const ParameterSlot& slot : arena.slots()) {
      if (slot.variable->kind == Variable::Kind::counter) broadcast(arena.address(slot));
    }
  }

  std::unique_ptr<DeviceCollectives> own_collectives_;
  Staged<float> weight_;
  std::unique_ptr<Event> averaging_done_;
  std::vector<Backup> backups_;
  std::vector<Averaged> averaged_;
  /// Each rank's report of this round.
  std::vector<RoundReport> reports_;
  /// The losses of the steps that this rank has committed in this round.
  LossTallies losses_;
};

}  // namespace

std::unique_ptr<GradientSync> make_local_sgd(Context& context, std::int64_t steps_per_round) {
  return std::make_unique<LocalSgd>(context, steps_per_round);
}

}  // namespace lockstep
