// What one rank does when. The parts of a step tell it as they pass, at the price of reading the
// clock. The closing report, `--balance`, the trace and the profile all draw on this one record.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <span>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

#include "graph/plan.hpp"

namespace lockstep {

class Profile;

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
  // Within forward or backward, and beside them.
  sum,
  bucket,
  // Between steps.
  evaluation,
  checkpoint,
};

/// One event of a trace. Its times are nanoseconds on the rank's own clock.
struct Span {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t step = 0;
  /// Of a bucket.
  std::int64_t bytes = 0;
  std::int32_t bucket = 0;
  Phase phase = Phase::none;
};

/// One rank's seconds in a step, or in a round of local SGD.
struct StepTimes {
  static constexpr std::size_t most_legs = 127;

  double total = 0;
  double input = 0;
  /// In collectives: waiting for other ranks, and moving data.
  double exposed = 0;
  /// The rest, cut at each sum that the ranks must wait for in mid-plan. More legs wrap around.
  std::array<float, most_legs> legs{};
  /// The optimizer's part of that.
  double optimizer = 0;
  /// Its work between the last step and this, which delays it unless a collective came between.
  double before = 0;
};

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
  /// All ranks have met in a sum, for which this one began to wait at `begin`.
  void met(std::int64_t begin);
  void end_step(std::int64_t number);
  const StepTimes& last_step() const { return times_; }
  /// How many such meetings it had.
  std::size_t meetings() const { return meetings_; }

  /// Keeps up to `most` spans from now on, and forgets the earlier ones.
  void trace(std::size_t most);
  bool traces() const { return most_spans_ > 0; }
  /// Adds one to the present step.
  void add(Span span);
  std::span<const Span> spans() const { return spans_; }
  /// The first step that lost a span for want of room, or 0.
  std::int64_t cut_at() const { return cut_at_; }

  /// Sends the kernels' times to `profile`, or with null stops that.
  void profile(Profile* profile) { profile_ = profile; }

  void backward_begins() override { enter(Phase::backward); }
  std::span<KernelTime> kernel_times(const Plan& plan) override;

 private:
  std::int64_t exposed() const { return communicator_.time_waited().count(); }
  /// A clock that stands still during input and in collectives.
  std::int64_t work_at(std::int64_t time) const { return time - input_ - exposed(); }
  void end_leg(std::int64_t time);

  const Communicator& communicator_;
  bool asynchronous_;
  Profile* profile_ = nullptr;

  std::int64_t step_ = 0;
  StepTimes times_;
  /// When the last step began or ended, and what `exposed` said then.
  std::int64_t boundary_ = 0;
  std::int64_t exposed_at_boundary_ = 0;
  std::int64_t input_ = 0;
  Phase phase_ = Phase::none;
  std::int64_t phase_began_ = 0;
  std::size_t meetings_ = 0;
  /// By `work_at`.
  std::int64_t work_at_phase_ = 0;
  std::int64_t work_at_leg_ = 0;

  std::vector<Span> spans_;
  std::size_t most_spans_ = 0;
  std::int64_t cut_at_ = 0;
};

}  // namespace lockstep
