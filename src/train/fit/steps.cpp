#include "train/fit/steps.hpp"

#include <string>
#include <utility>

#include "train/inputs.hpp"
#include "train/internals.hpp"
#include "train/timeline/timeline.hpp"

namespace lockstep {

Steps::Steps(Trainer& trainer, const data::Dataset& dataset, data::Sampler sampler,
             const optim::Schedule& schedule, BadExamples& bad_examples,
             const ReadFailures& failures, FitState& state)
    : trainer_(trainer),
      dataset_(failures.watch(dataset)),
      sampler_(std::move(sampler)),
      schedule_(schedule),
      bad_examples_(bad_examples),
      failures_(failures),
      state_(state),
      latest_(state.step),
      position_(state.position) {
  open_loader();
}

void Steps::open_loader() {
  data::LoaderOptions options = loader_options(trainer_.strategy(), *dataset_, sampler_);
  options.position = position_;
  options.steps = state_.total_steps - latest_.number;
  options.skip_bad = true;
  loader_.reset();  // First, so that the two never hold their batches together.
  loader_ = std::make_unique<data::Loader>(dataset_, sampler_, options);
}

void Steps::divide(const std::vector<std::int64_t>& weights) {
  data::SamplerOptions options = sampler_.options();
  options.weights = weights;
  data::Sampler divided(*dataset_, options);
  // Ranks may differ in device and micro-batch, so only some might find that it does not fit.
  std::string refusal;
  try {
    trainer_.plan(options.batch_size, divided.largest_share());
  } catch (const InputError& error) {
    refusal = error.what();
  }
  for (const std::string& one : trainer_.strategy().communicator().all_gather_text(refusal)) {
    if (!one.empty()) throw InputError(one);
  }
  sampler_ = std::move(divided);
  open_loader();
}

void Steps::start(std::uint16_t flags) {
  earlier_ = latest_;
  do {
    start_one(flags);
  } while (latest_.number % trainer_.options().sync_every != 0 && !latest_.ends_epoch &&
           !latest_.is_last);
  ++under_way_;
}

void Steps::start_one(std::uint16_t flags) {
  const data::GlobalBatch global = sampler_.advance(position_);
  const std::int64_t taken = latest_.number;
  latest_ = {
      .number = taken + 1,
      .epoch = latest_.whole_epochs() + 1,
      .ends_epoch = global.ends_epoch,
      .is_last = taken + 1 == state_.total_steps,
      .lr = schedule_.rate(optim::learning_rate(trainer_.optimizer()), taken, state_.total_steps),
      .span = taken + 1 - earlier_.number};
  StepOptions options{.lr = latest_.lr, .flags = flags, .number = latest_.number};
  Timeline& timeline = timeline_of(trainer_.strategy());
  timeline.set_step(latest_.number);
  timeline.enter(Phase::input);
  const data::Batch& batch = *loader_->next();
  timeline.enter(Phase::none);
  own_examples_ += std::ssize(batch.ids);
  if (failures_.found()) {
    options.flags |= flag::unreadable;
    options.veto = true;
  } else {
    bad_examples_.before_step(batch, options);
  }
  trainer_.start_step(batch, options);
  // `fit` never pauses, so the watchdog is to notice a stall between steps too.
  trainer_.strategy().communicator().set_step(latest_.number);
}

bool Steps::finish() {
  const FitStep step = oldest();
  StepResult result = trainer_.finish_step();
  trainer_.strategy().communicator().set_step(latest_.number);
  state_.at_rest = --under_way_ == 0;
  if ((result.flags & flag::unreadable) != 0) failures_.share(state_);
  bad_examples_.record(bad_examples_.after_step(result, step.span), state_);
  if (result.vetoed) return false;

  state_.asked |= result.flags & ~flag::bad_example;
  for (std::int64_t taken = 0; taken < step.span; ++taken) sampler_.advance(state_.position);
  state_.step = step;
  state_.result.steps = step.number;
  state_.result.examples_seen += result.examples;
  state_.last = std::move(result);
  return true;
}

}  // namespace lockstep
