#include <algorithm>

#include <lockstep/io/safetensors.hpp>
#include <lockstep/train/trainer.hpp>

#include "core/fail.hpp"
#include "train/agreement.hpp"
#include "train/gpu_check.hpp"
#include "train/inputs.hpp"
#include "train/internals.hpp"
#include "train/local_rounds.hpp"
#include "train/state.hpp"
#include "train/stepper.hpp"
#include "train/summary.hpp"
#include "train/weights.hpp"

namespace lockstep {
namespace {

RecordOptions record_options(const TrainerOptions& options) {
  return {batch_norm_of(options), options.freeze};
}

/// Between steps a loop may pause for as long as it likes, and the watchdog takes no rank for
/// stalled.
void leave_step(const Strategy& strategy) {
  strategy.communicator().set_step(-1);
}

void check_loop(Communicator& communicator, const data::Dataset& dataset,
                const LoopOptions& options) {
  if (!dataset) reject("expected a data set, found a null one");
  require_agreement(communicator,
                    {{"the size of the data set", std::to_string(dataset->size())},
                     {"the data set's fingerprint", fmt::format("{:016x}", dataset->fingerprint())},
                     {"epochs", std::to_string(options.epochs)},
                     {"steps", std::to_string(options.steps)},
                     {"batch_size", std::to_string(options.batch_size)},
                     {"shuffle", fmt::format("{}", options.shuffle)},
                     {"steps_taken", std::to_string(options.steps_taken)}});
  if (dataset->size() == 0) reject("{} has no examples", dataset->name());
  if (options.batch_size < 1) reject("a loop needs a batch_size of 1 or more");
  if (std::min({options.epochs, options.steps, options.steps_taken}) < 0) {
    reject("a loop's epochs, steps and steps_taken cannot be negative");
  }
  if ((options.epochs > 0) == (options.steps > 0)) {
    reject("a loop needs a length: give either epochs or steps");
  }
  if (options.epochs > 0 && dataset->size() == data::Source::endless) {
    reject("{} is endless, and has no epochs. Give steps.", dataset->name());
  }
}

}  // namespace

struct Trainer::Impl {
  Impl(Strategy& strategy, const Model& model, const optim::Optimizer& chosen_optimizer,
       const TrainerOptions& chosen_options)
      : optimizer(chosen_optimizer),
        options(chosen_options),
        training(agreed_program(strategy, model, Mode::training, record_options(options))),
        evaluation(agreed_program(strategy, model, Mode::evaluation, record_options(options))),
        policy(choose_policy(strategy, training, options)),
        room(free_memory(strategy)),
        replica(strategy, training, evaluation, options.seed, options.micro_batch, policy),
        stepper(replica, training, policy, optimizer, options.clip_norm),
        numbering(training),
        gpu_check(training, replica) {
    if (policy.alone) rounds.emplace(replica, stepper);
  }

  Stepping& stepping() { return rounds ? static_cast<Stepping&>(*rounds) : stepper; }

  const optim::Optimizer optimizer;
  const TrainerOptions options;
  const Program training;
  const Program evaluation;
  const StepPolicy policy;
  /// What was free before the trainer took any.
  const std::size_t room;
  Replica replica;
  Stepper stepper;
  Numbering numbering;
  GpuCheck gpu_check;
  std::optional<LocalRounds> rounds;
};

Trainer::Trainer(Strategy& strategy, const Model& model, const optim::Optimizer& optimizer,
                 const TrainerOptions& options) {
  require_agreement(strategy.communicator(),
                    {{"the seed", std::to_string(options.seed)},
                     {"the clip norm", fmt::format("{}", options.clip_norm)},
                     {"the optimizer", optim::describe(optimizer)},
                     {"resuming", fmt::format("{}", options.resumes)},
                     {"the first weights", options.init.empty() ? "random ones" : "a file"}});
  impl_ = std::make_unique<Impl>(strategy, model, optimizer, options);
  if (options.init.empty() || options.resumes) {
    initialize_weights(strategy, impl_->replica.variables(), options.seed);
  } else {
    load_weights(strategy, impl_->replica.variables(), options.init, options.seed,
                 options.init_classes);
  }
  for (const std::string& notice : strategy.communicator().take_notices()) strategy.print(notice);
  for (const std::string& notice : impl_->policy.notices) strategy.print(notice);
  if (!impl_->training.statistics.empty() && batch_norm_of(options) == BatchNorm::local) {
    const bool unasked = !options.batch_norm && options.micro_batch > 0;
    strategy.print(fmt::format("batch norm is local{}: the training depends on {}the micro-batch",
                               unasked ? ", as there is a micro-batch" : "",
                               options.exact ? "" : "the ranks and "));
  }
}

Trainer::~Trainer() = default;

std::string Trainer::plan(std::int64_t batch_size, std::int64_t largest_share) {
  if (batch_size < 1) reject("the batch size cannot be {}", batch_size);
  if (largest_share <= 0) largest_share = ceil_div(batch_size, strategy().ranks());
  impl_->stepper.check_batch_norm(batch_size, largest_share, options().resumes);
  const MemoryPlan memory = impl_->stepper.plan(
      batch_size,
      {.examples = largest_share, .optimizer = impl_->rounds ? impl_->rounds->bytes() : 0},
      impl_->room);
  return fmt::format("{}\nplanned memory {}{}", summarize(impl_->evaluation), to_string(memory),
                     impl_->policy.sharded ? "; the update is sharded" : "");
}

data::Loader Trainer::loader(const data::Dataset& dataset, const LoopOptions& loop) {
  check_loop(strategy().communicator(), dataset, loop);
  check_fits(*dataset);
  const data::Sampler sampler(*dataset, {.batch_size = loop.batch_size,
                                         .shuffle = loop.shuffle,
                                         .seed = options().seed,
                                         .ranks = strategy().ranks(),
                                         .grain = options().exact ? options().micro_batch : 1});
  for (const std::string& note : sampler.notes()) strategy().print(note);
  plan(loop.batch_size, sampler.largest_share());

  data::LoaderOptions reading = loader_options(strategy(), *dataset, sampler);
  reading.position = sampler.start();
  const std::int64_t steps =
      loop.steps > 0 ? loop.steps : sampler.steps_until(reading.position, loop.epochs);
  const std::int64_t taken = std::min(loop.steps_taken, steps);
  for (std::int64_t step = 0; step < taken; ++step) sampler.advance(reading.position);
  reading.steps = steps - taken;
  return {dataset, sampler, reading};
}

StepResult Trainer::step(const data::Batch& batch, const StepOptions& options) {
  impl_->stepper.require_idle();
  start_step(batch, options);
  return finish_step();
}

void Trainer::start_step(const data::Batch& batch, const StepOptions& options) {
  const data::Batch& numbered = impl_->numbering.complete(batch);
  impl_->gpu_check.run(numbered);
  impl_->stepping().start(numbered, options.lr.value_or(optim::learning_rate(optimizer())),
                          options);
  leave_step(strategy());
}

StepResult Trainer::finish_step() {
  StepResult result = impl_->stepping().finish();
  leave_step(strategy());
  return result;
}

Evaluation Trainer::evaluate(const data::Dataset& dataset, std::int64_t batch_size) {
  impl_->stepper.require_idle();
  return impl_->replica.evaluate(dataset, batch_size);
}

std::vector<std::uint64_t> Trainer::check_replicas() {
  return impl_->stepper.check_mirrored();
}

void Trainer::release_workspace() {
  impl_->stepper.require_idle();
  impl_->replica.workspace().release(impl_->replica.stream());
}

void Trainer::save(const std::filesystem::path& path) {
  release_workspace();
  on_rank_0(strategy().communicator(), [&] {
    io::write_safetensors(path, variables());
    return std::string();
  });
}

TensorMap Trainer::state() {
  impl_->stepper.require_idle();
  return collect_state(impl_->replica, impl_->stepper.update(), impl_->policy.sharded);
}

void Trainer::restore(const TensorMap& state) {
  impl_->stepper.require_idle();
  distribute_state(impl_->replica, impl_->stepper.update(), state);
}

void Trainer::check_fits(const data::Source& source) const {
  check_source(impl_->evaluation, source);
}

TensorMap Trainer::variables() const {
  impl_->stepper.require_idle();
  const Variables& variables = impl_->replica.variables();
  TensorMap tensors;
  for (const Slot& slot : variables.slots()) tensors[slot.variable->name] = variables.read(slot);
  return tensors;
}

Strategy& Trainer::strategy() const {
  return impl_->replica.strategy();
}

const optim::Optimizer& Trainer::optimizer() const {
  return impl_->optimizer;
}

const TrainerOptions& Trainer::options() const {
  return impl_->options;
}

}  // namespace lockstep
