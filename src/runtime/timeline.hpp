// Records when one rank is in each phase of a step, at the price of reading the clock. The closing
// report, load balancing, the trace and the profile all draw on this one record.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/train/results.hpp>

#include "graph/plan.hpp"

namespace lockstep {

enum class Phase : std::uint8_t {
  none,
  step,
  // A step goes through these.
  input,
  forward,
  backward,
  reduce,
  optimizer,
  gather,
  /// A blocking all-reduce within forward or backward.
  all_reduce,
  /// A bucket's all-reduce, which runs beside them.
  bucket,
  // These come between steps.
  evaluation,
  checkpoint,
};

/// One event of a trace. Its times are nanoseconds on the rank's own clock.
struct Span {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t step = 0;
  // Only a bucket has these two.
  std::int64_t bytes = 0;
  std::int32_t bucket = 0;
  Phase phase = Phase::none;
};

/// One rank's seconds in a step, or in a round of local SGD.
struct StepTimes {
  static constexpr std::size_t most_segments = 127;

  double total = 0;
  double input = 0;
  /// The time in collectives that no computation overlaps: waiting for ranks, and moving data.
  double exposed = 0;
  /// The rank's own work, cut at each blocking all-reduce. Further segments wrap around.
  std::array<float, most_segments> segments{};
  /// The optimizer's part of that work.
  double optimizer = 0;
  /// The work between the last step and this one, or 0 if the ranks met in between.
  double before = 0;
};

/// Steps that compile plans and touch fresh memory say nothing about a job's speed.
constexpr std::int64_t untimed_steps = 2;

/// How fast a job's steps were.
struct Speed {
  double median_step_ms = 0;
  double examples_per_second = 0;
  StepSplit split;
};

/// The time of each instruction, by plan.
using KernelTimes = std::map<const Plan*, std::vector<KernelTime>>;

class Timeline final : public PlanWatcher {
 public:
  using Clock = std::chrono::steady_clock;

  /// On an `asynchronous` device the host only enqueues, so that the phases of the plan and the
  /// update mean nothing, and get no spans.
  Timeline(const Communicator& communicator, bool asynchronous)
      : communicator_(communicator), asynchronous_(asynchronous) {}

  static std::int64_t nanoseconds(Clock::time_point time) {
    return std::chrono::nanoseconds(time.time_since_epoch()).count();
  }
  static std::int64_t now() { return nanoseconds(Clock::now()); }

  void begin_step();
  /// Numbers the spans that follow.
  void set_step(std::int64_t number) { step_ = number; }
  /// Ends the present phase.
  void enter(Phase phase);
  /// Notes a blocking all-reduce that began at `begin` and has just ended.
  void all_reduce_ended(std::int64_t begin);
  /// Notes that the next bucket's all-reduce starts, and later when all of them ended.
  void bucket_started(std::size_t bucket, std::int64_t bytes);
  void buckets_ended(std::span<const Clock::time_point> times);
  void end_step(std::int64_t number);
  const StepTimes& last_step() const { return times_; }
  /// How many blocking all-reduces the last step had.
  std::size_t all_reduces() const { return all_reduces_; }

  /// Keeps up to `most` spans from now on, and forgets the earlier ones.
  void trace(std::size_t most);
  bool traces() const { return most_spans_ > 0; }
  /// Adds a span to the present step.
  void add(Span span);
  std::span<const Span> spans() const { return spans_; }
  /// The first step that lost a span for want of room, or 0.
  std::int64_t cut_at() const { return cut_at_; }

  /// Adds the kernels' times to `times` from now on. Null stops that.
  void time_kernels(KernelTimes* times) { kernel_times_ = times; }

  void backward_begins() override { enter(Phase::backward); }
  std::span<KernelTime> kernel_times(const Plan& plan) override;

 private:
  std::int64_t exposed() const { return communicator_.time_waited().count(); }
  /// A clock that stands still during input and in collectives.
  std::int64_t work_at(std::int64_t time) const { return time - input_ - exposed(); }
  void end_segment(std::int64_t time);

  const Communicator& communicator_;
  bool asynchronous_;
  KernelTimes* kernel_times_ = nullptr;

  std::int64_t step_ = 0;
  StepTimes times_;
  /// When the last step began or ended, and what `exposed` said then.
  std::int64_t boundary_ = 0;
  std::int64_t exposed_at_boundary_ = 0;
  std::int64_t input_ = 0;
  Phase phase_ = Phase::none;
  std::int64_t phase_began_ = 0;
  std::size_t all_reduces_ = 0;
  // These two are on the clock of `work_at`.
  std::int64_t work_at_phase_ = 0;
  std::int64_t work_at_segment_ = 0;

  std::vector<Span> open_buckets_;
  std::vector<Span> spans_;
  std::size_t most_spans_ = 0;
  std::int64_t cut_at_ = 0;
};

}  // namespace lockstep
