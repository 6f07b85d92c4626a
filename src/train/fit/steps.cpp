#include "train/fit/steps.hpp"

#include <utility>

#include "train/inputs.hpp"

namespace lockstep {
namespace {

data::LoaderOptions reading_from(const FitState& state, data::LoaderOptions options) {
  options.position = state.position;
  options.steps = state.total_steps - state.step.number;
  options.skip_bad = true;
  return options;
}

}  // namespace

Steps::Steps(Trainer& trainer, const data::Dataset& dataset, const data::Sampler& sampler,
             const optim::Schedule& schedule, BadExamples& bad_examples, FitState& state)
    : trainer_(trainer),
      sampler_(sampler),
      schedule_(schedule),
      bad_examples_(bad_examples),
      state_(state),
      loader_(dataset, sampler,
              reading_from(state, loader_options(trainer.strategy(), *dataset, sampler))),
      latest_(state.step),
      position_(state.position) {}

void Steps::start(std::uint16_t flags) {
  const data::GlobalBatch global = sampler_.advance(position_);
  earlier_ = latest_;
  latest_ = {.number = earlier_.number + 1,
             .epoch = global.epoch + 1,
             .ends_epoch = global.ends_epoch,
             .is_last = earlier_.number + 1 == state_.total_steps,
             .lr = schedule_.rate(optim::learning_rate(trainer_.optimizer()), earlier_.number,
                                  state_.total_steps)};
  StepOptions options{.lr = latest_.lr, .flags = flags};
  const data::Batch& batch = *loader_.next();
  bad_examples_.before_step(batch, options);
  trainer_.start_step(batch, options);
  ++under_way_;
}

bool Steps::finish() {
  const FitStep step = oldest();
  StepResult result = trainer_.finish_step();
  state_.at_rest = --under_way_ == 0;
  state_.fault = bad_examples_.after_step(result);
  if (result.vetoed) return false;

  if ((result.flags & flag::bad_example) != 0) state_.bad_examples = bad_examples_.ids();
  state_.asked |= result.flags & ~flag::bad_example;
  sampler_.advance(state_.position);
  state_.step = step;
  state_.result.steps = step.number;
  state_.result.examples_seen += result.examples;
  state_.last = std::move(result);
  return true;
}

}  // namespace lockstep
