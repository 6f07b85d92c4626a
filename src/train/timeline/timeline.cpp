#include "train/timeline/timeline.hpp"

#include <utility>

#include "train/timeline/profile.hpp"

namespace lockstep {
namespace {

double seconds(std::int64_t nanoseconds) {
  return 1e-9 * static_cast<double>(nanoseconds);
}

bool is_on_device(Phase phase) {
  return phase > Phase::input && phase < Phase::evaluation;
}

}  // namespace

void Timeline::begin_step() {
  const std::int64_t time = now();
  const bool kept_to_itself = boundary_ > 0 && exposed() == exposed_at_boundary_;
  times_ = {.before = kept_to_itself ? seconds(time - boundary_) : 0};
  boundary_ = time;
  exposed_at_boundary_ = exposed();
  phase_ = Phase::none;  // A step that threw has left its own.
  input_ = 0;
  meetings_ = 0;
  work_at_leg_ = work_at(time);
}

void Timeline::enter(Phase phase) {
  const std::int64_t time = now();
  if (phase_ != Phase::none) add({.begin = phase_began_, .end = time, .phase = phase_});
  if (phase_ == Phase::input) input_ += time - phase_began_;
  if (phase_ == Phase::optimizer) times_.optimizer += seconds(work_at(time) - work_at_phase_);
  phase_ = phase;
  phase_began_ = time;
  work_at_phase_ = work_at(time);
}

void Timeline::met(std::int64_t begin) {
  const std::int64_t time = now();
  add({.begin = begin, .end = time, .phase = Phase::sum});
  end_leg(time);
  ++meetings_;
}

void Timeline::end_leg(std::int64_t time) {
  const std::int64_t began = std::exchange(work_at_leg_, work_at(time));
  times_.legs[meetings_ % times_.legs.size()] += static_cast<float>(seconds(work_at_leg_ - began));
}

void Timeline::end_step(std::int64_t number) {
  const std::int64_t time = now();
  step_ = number;
  add({.begin = boundary_, .end = time, .phase = Phase::step});
  end_leg(time);
  times_.total = seconds(time - std::exchange(boundary_, time));
  times_.input = seconds(input_);
  times_.exposed = seconds(exposed() - std::exchange(exposed_at_boundary_, exposed()));
}

void Timeline::trace(std::size_t most) {
  spans_ = std::vector<Span>();
  spans_.reserve(most);
  most_spans_ = most;
  cut_at_ = 0;
}

void Timeline::add(Span span) {
  if (!traces() || (asynchronous_ && is_on_device(span.phase))) return;
  span.step = step_;
  if (spans_.size() < most_spans_) {
    spans_.push_back(span);
  } else if (cut_at_ == 0) {
    cut_at_ = step_;
  }
}

std::span<KernelTime> Timeline::kernel_times(const Plan& plan) {
  return profile_ != nullptr ? profile_->times_of(plan) : std::span<KernelTime>();
}

}  // namespace lockstep
