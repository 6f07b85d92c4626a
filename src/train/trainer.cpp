#include <algorithm>
#include <utility>

#include <lockstep/io/safetensors.hpp>
#include <lockstep/train/trainer.hpp>

#include "core/fail.hpp"
#include "io/stores.hpp"
#include "runtime/agreement.hpp"
#include "step/eval_step.hpp"
#include "step/gradients.hpp"
#include "step/lora.hpp"
#include "step/planning.hpp"
#include "step/state.hpp"
#include "step/train_step.hpp"
#include "step/weights.hpp"
#include "train/fit.hpp"

namespace lockstep {
namespace {

RecordOptions record_options(const TrainerOptions& options) {
  return {batch_norm_of(options), options.freeze, options.train_only, options.recompute,
          adapters_of(options.lora)};
}

/// A rule of the user's is a function, so only what it has recorded can be compared.
void agree_on_rules(const Strategy& strategy, const optim::Update& update) {
  SettingsTable lines;
  for (const std::string& line : update.description()) {
    lines.add("optimizer.rule", "the optimizer's rule", line);
  }
  lines.require_agreement(strategy.communicator());
  if (!update.summary().empty()) strategy.print(update.summary());
}

/// Between steps a loop may pause for as long as it likes, and the watchdog takes no rank for
/// stalled.
void leave_step(const Strategy& strategy) {
  strategy.communicator().set_step(-1);
}

}  // namespace

struct Trainer::Impl {
  Impl(Strategy& chosen_strategy, const Model& model, const optim::Optimizer& chosen_optimizer,
       TrainerOptions chosen_options)
      : strategy(chosen_strategy),
        optimizer(chosen_optimizer),
        options(std::move(chosen_options)),
        training(record_on_all_ranks(context, model, Mode::training, record_options(options))),
        evaluation(record_on_all_ranks(context, model, Mode::evaluation, record_options(options))) {
  }

  Strategy& strategy;
  Context& context = strategy.context();
  const optim::Optimizer optimizer;
  const TrainerOptions options;
  const Program training;
  const Program evaluation;
  /// The memory that was free before the trainer took any.
  const std::size_t room = free_memory(context);
  const std::unique_ptr<GradientSync> sync =
      choose_gradient_sync(context, training, optimizer, options);
  Replica replica{
      *context.device,
      training,
      {.seed = options.seed,
       .micro_batch = options.micro_batch,
       .allocate = [this](std::size_t bytes) { return sync->allocate_parameters(bytes); },
       .keeps_average = options.ema > 0}};
  EvalStep eval_step{context, replica, evaluation, options.seed, options.exact};
  /// It is destroyed first, since it must free the stream from the other ranks before any waits.
  TrainStep step{context, replica, *sync, training, optimizer, options};
  std::int64_t epochs_drawn = 0;
};

Trainer::Trainer(Strategy& strategy, const Model& model, const optim::Optimizer& optimizer,
                 const TrainerOptions& options) {
  SettingsTable settings;
  declare_settings(settings, optimizer, options);
  settings.require_agreement(strategy.communicator());
  impl_ = std::make_unique<Impl>(strategy, model, optimizer, options);
  agree_on_rules(strategy, impl_->step.update());
  ParameterArena& parameters = impl_->replica.parameters();
  load_base_weights(impl_->context, parameters, io::without_secrets(options.lora.base));
  if (options.init.empty() || options.resumes) {
    initialize_weights(impl_->context, parameters, options.seed);
  } else {
    load_weights(impl_->context, parameters, io::without_secrets(options.init),
                 FineTuning{options.seed, options.init_classes, options.init_anew});
  }
  for (const std::string& notice : strategy.communicator().take_notices()) strategy.print(notice);
  if (!impl_->training.statistics.empty() && batch_norm_of(options) == BatchNorm::local) {
    const bool unasked = !options.batch_norm && options.micro_batch > 0;
    strategy.print(fmt::format("batch norm is local{}: the training depends on {}the micro-batch",
                               unasked ? ", as there is a micro-batch" : "",
                               options.exact ? "" : "the ranks and "));
  }
}

Trainer::~Trainer() = default;

FitResult Trainer::fit(const data::Dataset& dataset, const FitOptions& options) {
  impl_->step.require_idle();
  return run_fit(*this, impl_->step, dataset, options, impl_->epochs_drawn);
}

std::string Trainer::plan(std::int64_t batch_size, std::int64_t largest_share) {
  if (batch_size < 1) reject("the batch size cannot be {}", batch_size);
  if (largest_share <= 0) largest_share = ceil_div(batch_size, strategy().ranks());
  const std::string memory = plan_step(impl_->step, batch_size, largest_share, impl_->room);
  return summarize_model(impl_->evaluation) + '\n' + memory;
}

data::Loader Trainer::loader(const data::Dataset& dataset, const LoopOptions& loop) {
  const data::Sampler sampler = preflight(*this, dataset, loop);
  data::LoaderOptions reading = loader_options(impl_->context, *dataset, sampler);
  reading.position = sampler.start();
  const std::int64_t steps =
      loop.steps > 0 ? loop.steps : sampler.steps_until(reading.position, loop.epochs);
  const std::int64_t taken = std::min(loop.steps_taken, steps);
  for (std::int64_t step = 0; step < taken; ++step) sampler.advance(reading.position);
  reading.steps = steps - taken;
  return {dataset, sampler, reading};
}

StepResult Trainer::step(const data::Batch& batch, const StepOptions& options) {
  impl_->step.require_idle();
  start_step(batch, options);
  return finish_step();
}

void Trainer::start_step(const data::Batch& batch, const StepOptions& options) {
  impl_->step.start(batch, options);
  leave_step(strategy());
}

StepResult Trainer::finish_step() {
  StepResult result = impl_->step.finish();
  leave_step(strategy());
  return result;
}

Evaluation Trainer::evaluate(const data::Dataset& dataset, std::int64_t batch_size) {
  impl_->step.settle();
  return impl_->eval_step.evaluate(dataset, batch_size);
}

std::vector<std::uint64_t> Trainer::check_replicas() {
  return lockstep::check_replicas(impl_->step);
}

void Trainer::save(const std::filesystem::path& path) {
  impl_->step.settle();
  // The copy takes the activations' place in memory.
  impl_->replica.workspace().release(impl_->replica.stream());
  const TensorMap tensors = strategy().rank() == 0 ? variables() : TensorMap();
  on_rank_0(strategy().communicator(), Wait::for_disk,
            [&] { io::write_safetensors(path, tensors); });
}

TensorMap Trainer::state() {
  return collect_state(impl_->step);
}

void Trainer::restore(const TensorMap& state) {
  restore_state(impl_->step, state);
}

TensorMap Trainer::gradients() {
  return read_gradients(impl_->step);
}

void Trainer::check_fits(const data::Source& source) const {
  check_source(impl_->evaluation, source);
}

TensorMap Trainer::variables() const {
  impl_->step.require_idle();
  return impl_->replica.parameters().read_model();
}

Strategy& Trainer::strategy() const {
  return impl_->strategy;
}

const optim::Optimizer& Trainer::optimizer() const {
  return impl_->optimizer;
}

const TrainerOptions& Trainer::options() const {
  return impl_->options;
}

}  // namespace lockstep
