#include "runtime/timeline.hpp"

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

double to_seconds(std::int64_t nanoseconds) {
  return 1e-9 * static_cast<double>(nanoseconds);
}

bool is_on_device(Phase phase) {
  return phase > Phase::input && phase < Phase::evaluation;
}

}  // namespace

void Timeline::begin_step() {
  const std::int64_t time = now();
  const bool met_no_rank = boundary_ > 0 && exposed() == exposed_at_boundary_;
  times_ = {.before = met_no_rank ? to_seconds(time - boundary_) : 0};
  boundary_ = time;
  exposed_at_boundary_ = exposed();
  phase_ = Phase::none;  // A step that threw has left its own.
  input_ = 0;
  all_reduces_ = 0;
  work_at_segment_ = work_at(time);
}

void Timeline::enter(Phase phase) {
  const std::int64_t time = now();
  if (phase_ != Phase::none) add({.begin = phase_began_, .end = time, .phase = phase_});
  if (phase_ == Phase::input) input_ += time - phase_began_;
  if (phase_ == Phase::optimizer) times_.optimizer += to_seconds(work_at(time) - work_at_phase_);
  phase_ = phase;
  phase_began_ = time;
  work_at_phase_ = work_at(time);
}

void Timeline::all_reduce_ended(std::int64_t begin) {
  const std::int64_t time = now();
  add({.begin = begin, .end = time, .phase = Phase::all_reduce});
  end_segment(time);
  ++all_reduces_;
}

void Timeline::bucket_started(std::size_t bucket, std::int64_t bytes) {
  if (!traces()) return;
  open_buckets_.resize(bucket + 1);
  open_buckets_[bucket] = {.begin = now(),
                           .bytes = bytes,
                           .bucket = static_cast<std::int32_t>(bucket),
                           .phase = Phase::bucket};
}

void Timeline::buckets_ended(std::span<const Clock::time_point> times) {
  for (std::size_t bucket = 0; traces() && bucket < times.size(); ++bucket) {
    Span& span = open_buckets_.at(bucket);
    // A job's only rank is done at once.
    span.end = std::max(span.begin, nanoseconds(times[bucket]));
    add(span);
  }
}

void Timeline::end_segment(std::int64_t time) {
  const std::int64_t began = std::exchange(work_at_segment_, work_at(time));
  times_.segments[all_reduces_ % times_.segments.size()] +=
      static_cast<float>(to_seconds(work_at_segment_ - began));
}

void Timeline::end_step(std::int64_t number) {
  const std::int64_t time = now();
  step_ = number;
  add({.begin = boundary_, .end = time, .phase = Phase::step});
  end_segment(time);
  times_.total = to_seconds(time - std::exchange(boundary_, time));
  times_.input = to_seconds(input_);
  times_.exposed = to_seconds(exposed() - std::exchange(exposed_at_boundary_, exposed()));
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
  if (kernel_times_ == nullptr) return {};
  return kernel_times_->try_emplace(&plan, plan.size()).first->second;
}

}  // namespace lockstep
