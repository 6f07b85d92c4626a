#include "train/step_queue.hpp"

#include "runtime/agreement.hpp"

namespace lockstep {
namespace {

/// How many steps may start before the result of the oldest is in. One is enough to keep devices
/// busy that all run behind their hosts.
std::int64_t steps_ahead(const TrainStep& step) {
  const GradientSync::Traits& traits = step.sync().traits();
  const bool all_run_behind = step.context().asynchronous_ranks == step.context().ranks();
  return all_run_behind && traits.may_run_ahead ? 1 : traits.staleness;
}

}  // namespace

void StepQueue::start(std::uint16_t requests) {
  InFlight& entry = in_flight_.at(started_++ % in_flight_.size());
  entry = {};
  // Under local SGD, this starts all steps up to the next averaging or the epoch's end. Otherwise
  // it starts one.
  const std::int64_t before = latest_.number;
  do {
    start_one(requests, entry);
  } while (latest_.number % step_.sync().traits().steps_per_round != 0 && !latest_.ends_epoch &&
           !latest_.is_last);
  entry.info = latest_;
  entry.info.span = latest_.number - before;
}

void StepQueue::start_one(std::uint16_t requests, InFlight& entry) {
  const std::int64_t taken = latest_.number;
  latest_ = {.number = taken + 1,
             .epoch = latest_.whole_epochs() + 1,
             .ends_epoch = sampler_.advance(started_position_).ends_epoch,
             .is_last = taken + 1 == total_steps_,
             .lr = schedule_.rate(peak_lr_, taken, total_steps_)};

  Timeline& timeline = context_.timeline;
  timeline.set_step(latest_.number);
  timeline.enter(Phase::input);
  const data::Batch& batch = *loader_->next();
  timeline.enter(Phase::none);
  entry.own_examples += std::ssize(batch.ids);

  StepOptions options{
      .lr = latest_.lr, .flags = requests, .number = latest_.number, .is_last = latest_.is_last};
  entry.bad_examples.merge(errors_.before_step(batch, options));
  step_.start(batch, options);
}

FinishedStep StepQueue::finish() {
  const InFlight& entry = in_flight_.at(finished_++ % in_flight_.size());
  FinishedStep step{entry.info, step_.finish(), entry.own_examples};
  step.input_error = errors_.after_step(step.result, entry.bad_examples);
  if (step_.sync().traits().staleness > 0) {
    const auto now = std::chrono::steady_clock::now();
    if (requests_ == 0) requested_at_ = now;
    drain_time_ = now - requested_at_;
  }
  if (!step.result.vetoed) {
    for (std::int64_t taken = 0; taken < step.span; ++taken) sampler_.advance(finished_position_);
    requests_ |= step.result.flags & ~request::bad_example;
  }
  step.requests = requests_;
  if (drained()) requests_ = 0;
  return step;
}

StepQueue::StepQueue(TrainStep& step, const data::Dataset& dataset, const data::Sampler& sampler,
                     const optim::Schedule& schedule, double peak_lr, InputErrors& errors,
                     const RunState& state)
    : step_(step),
      context_(step.context()),
      dataset_(errors.watch_training(dataset)),
      schedule_(schedule),
      peak_lr_(peak_lr),
      errors_(errors),
      total_steps_(state.total_steps),
      sampler_(sampler),
      latest_(state.step),
      started_position_(state.position),
      finished_position_(state.position),
      in_flight_(1 + steps_ahead(step)) {
  set_sampler(sampler);
}

void StepQueue::set_sampler(const data::Sampler& sampler) {
  sampler_ = sampler;
  data::LoaderOptions options = loader_options(context_, *dataset_, sampler_);
  options.position = started_position_;
  options.steps = total_steps_ - latest_.number;
  options.skip_bad = true;
  // The old loader goes first, so that the two never hold their batches together.
  loader_.reset();
  loader_ = std::make_unique<data::Loader>(dataset_, sampler_, options);
}

}  // namespace lockstep
