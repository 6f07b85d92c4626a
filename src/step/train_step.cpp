#include "step/train_step.hpp"

#include <cmath>
#include <exception>

#include "core/fail.hpp"
#include "step/planning.hpp"

namespace lockstep {

void TrainStep::enqueue(const data::Batch& batch) {
  Stream& stream = replica_.stream();
  Timeline& timeline = context_.timeline;

  scales_.enqueue(batch, collectives_, timeline);

  // Forward and backward. The plan calls `gradients_ready` as backward finishes each gradient.
  replica_.for_micro_batches(batch, [&](Range part) {
    timeline.enter(Phase::forward);
    is_first_micro_batch_ = part.begin == 0;
    is_last_micro_batch_ = part.end == std::ssize(batch.ids);
    next_bucket_ = 0;
    nan_tracker_.reset();
    executor_.run(batch, part, stream);
    totals_.add_micro_batch(stream);
  });

  // The buckets' all-reduces have started. One more adds up the example counts, losses and
  // requests.
  timeline.enter(Phase::reduce);
  collectives_.all_reduce(totals_.elements(), stream);
  sync_.wait(stream);

  // Every rank has the same sums, and so makes the same decision to clip or to skip.
  timeline.enter(Phase::optimizer);
  accumulator_->after_all_reduce(stream);
  sync_.update(*this);
  timeline.enter(Phase::none);
}

void TrainStep::enqueue_update() {
  Stream& stream = replica_.stream();
  update_.run(stream);
  sync_.after_update(replica_.parameters().data(), buckets_, stream);
  update_.average(stream);
}

void TrainStep::enqueue_update(const UpdateInputs& inputs) {
  Stream& stream = replica_.stream();
  stream.copy(&scales_.divisor()->count, &inputs.divisor, sizeof(double));
  stream.copy(&totals_.total_examples()->count, &inputs.examples, sizeof(double));
  stream.copy(&replica_.settings()->lr, &inputs.lr, sizeof(double));
  enqueue_update();
}

/// A bucket's all-reduce starts as soon as its last gradient is written, and so overlaps the rest
/// of backward.
void TrainStep::gradients_ready(std::size_t count, Stream& stream) {
  if (count != buckets_[next_bucket_].gradients) return;
  const std::size_t bucket = next_bucket_++;
  if (!is_last_micro_batch_) return accumulator_->add(bucket, is_first_micro_batch_, stream);

  const Elements elements = accumulator_->add_last(bucket, is_first_micro_batch_, stream);
  nan_tracker_.note_bucket(bucket, stream);
  context_.timeline.bucket_started(
      bucket, elements.count * static_cast<std::int64_t>(size_of(elements.dtype)));
  sync_.start(buckets_[bucket], elements, stream);
}

/// Synchronized batch norm needs its sums before the plan can go on.
void TrainStep::all_reduce(double* values, std::int64_t count, Stream& stream) {
  nan_tracker_.note(values + count - 1, stream);
  const std::int64_t begin = Timeline::now();
  collectives_.all_reduce(std::span(values, count), stream);
  context_.timeline.all_reduce_ended(begin);
}

void TrainStep::start(const data::Batch& examples, const StepOptions& options) {
  const data::Batch& batch = example_ids_.complete(examples);
  gpu_check_.run(batch);
  sync_.before_step(*this);
  if (in_flight() == most_in_flight) fail("a third step was started. Call finish_step first.");
  number_ = options.number > 0 ? options.number : number_ + 1;
  context_.communicator.set_step(number_);
  check_batch(program_, batch);
  check_sync_batch_norm(*this, std::ssize(batch.ids));
  check_global_batch(std::ssize(batch.ids));

  // Per-step values are uploaded first, because a CUDA graph replays fixed arguments.
  const Slot& slot = slots_.at(started_ % most_in_flight);
  upload_settings(batch, options, *slot.io.as<StepIo>());
  ++started_;
  Stream& stream = replica_.stream();
  const data::Batch& on_device = uploader_.upload(batch, stream);
  if (collectives_.capturable()) {
    graphs_.run(std::ssize(batch.ids), stream, [&] { enqueue(on_device); });
  } else {
    enqueue(on_device);
  }
  download_results(slot);
  StepOptions definite = options;
  definite.lr = options.lr.value_or(default_lr_);
  sync_.after_step(*this, std::ssize(batch.ids), definite);
  uploader_.wait();
}

StepResult TrainStep::wait_for_oldest() {
  if (in_flight() == 0) fail("there is no step to finish. Call start_step first.");
  context_.communicator.set_step(number_);
  const Slot& slot = slots_.at(finished_++ % most_in_flight);
  collectives_.wait(*slot.done);
  StepResult result = read_result(slot, loss_tallies_);
  if (!std::isfinite(result.gradient_norm)) {
    result.non_finite_ranks = nan_tracker_.find_origins(context_.communicator, slot.nan_notes);
  }
  return result;
}

std::optional<StepResult> TrainStep::peek(std::int64_t ticket) const {
  const Slot& slot = slots_.at(ticket % most_in_flight);
  LossTallies tallies{};
  return slot.done->done() ? std::optional(read_result(slot, tallies)) : std::nullopt;
}

StepResult TrainStep::read_result(const Slot& slot, LossTallies& tallies) const {
  const StepIo& io = *slot.io.as<StepIo>();
  StepResult result{.gradient_norm = io.decision.gradient_norm,
                    .examples = static_cast<std::int64_t>(io.all.head.examples.count),
                    .skipped = !io.decision.commit,
                    .vetoed = io.all.vetoed(),
                    .flags = io.all.flags()};

  tallies[0] = io.all.loss;
  for (std::size_t index = 1; index < program_.losses.size(); ++index) {
    tallies.at(index) = io.losses.at(index).tally;
  }
  // A veto has overwritten the first loss's count.
  if (result.vetoed) tallies.fill({});
  losses_.report(tallies, result);
  result.targets = (losses_.several() ? io.divisor : tallies[0]).count;
  return result;
}

void TrainStep::require_idle() const {
  if (sync_.unfinished(*this) > 0) fail("a step is still under way. Call finish_step first.");
}

void TrainStep::check_global_batch(std::int64_t own_examples) {
  if (!options_.exact) return;
  std::int64_t examples = own_examples;
  sync_.all_reduce_counts({&examples, 1, DType::i64});
  check_exact_batch(*this, examples);
}

void TrainStep::upload_settings(const data::Batch& batch, const StepOptions& options, StepIo& io) {
  Stream& stream = replica_.stream();
  io.settings = {options_.seed, batch.epoch, options.lr.value_or(default_lr_)};
  io.own = StepTotals::Summary::of_rank(std::ssize(batch.ids), options.flags, options.veto);
  totals_.reset(stream);
  stream.copy(totals_.summary(), &io.own, sizeof(io.own));
  stream.copy(replica_.settings(), &io.settings, sizeof(StepSettings));
}

void TrainStep::download_results(const Slot& slot) {
  Stream& stream = replica_.stream();
  StepIo& io = *slot.io.as<StepIo>();
  stream.copy(&io.all, totals_.summary(), sizeof(io.all));
  if (losses_.several()) {
    stream.copy(&io.divisor, scales_.divisor(), sizeof(Tally));
    stream.copy(io.losses.data(), totals_.total(0),
                program_.losses.size() * sizeof(StepTotals::Entry));
  }
  nan_tracker_.download(slot.nan_notes, stream);
  stream.copy(&io.decision, update_.decision(), sizeof(UpdateDecision));
  stream.record(*slot.done);
}

TrainStep::TrainStep(Context& context, Replica& replica, GradientSync& sync,
                     const Program& training, const optim::Optimizer& optimizer,
                     const TrainerOptions& options)
    : context_(context),
      replica_(replica),
      sync_(sync),
      collectives_(sync.collectives()),
      program_(training),
      options_(options),
      default_lr_(optim::learning_rate(optimizer)),
      blocking_all_reduces_(count_collectives(training)),
      losses_(training),
      totals_(replica.device(), training, options.exact),
      scales_(training, replica, totals_, options.exact),
      buckets_(cut_buckets(replica.parameters())),
      accumulator_((options.exact ? make_exact_accumulator : make_float_accumulator)(
          collectives_, replica.device(), buckets_)),
      nan_tracker_(replica.device(), sync.traits().ranks_in_step, accumulator_->gradient(),
                   buckets_, blocking_all_reduces_),
      update_(replica.device(), optimizer, options.clip_norm, update_operands()),
      executor_(training, addresses(), replica.workspace(), this, &context.timeline),
      example_ids_(training),
      gpu_check_(training, replica, context),
      uploader_(replica.device(), collectives_),
      graphs_(context.communicator, collectives_, replica.workspace(), uploader_) {
  Device& device = replica.device();
  for (Slot& slot : slots_) {
    slot = {device.allocate_staging(sizeof(StepIo)), device.allocate_staging(nan_tracker_.bytes()),
            device.make_event()};
  }
  replica.stream().synchronize();
  sync.attach(*this);
}

TrainStep::~TrainStep() {
  try {
    if (std::uncaught_exceptions() == 0) sync_.discard_unfinished(*this);
  } catch (const Error&) {
    sync_.abandon();
  }
  // A stream that waits for a failed rank would never end.
  if (std::uncaught_exceptions() > 0) sync_.abandon();
  drain(replica_.stream());
}

/// Backward writes each gradient straight into its bucket.
FixedAddresses TrainStep::addresses() const {
  FixedAddresses addresses = totals_.add_addresses(replica_.addresses_of(program_));
  for (const auto* results : {&program_.gradients, &program_.statistics}) {
    for (const NamedValue& result : *results) {
      addresses[result.value] =
          accumulator_->gradient() + replica_.parameters().find(result.name)->elements.begin;
    }
  }
  for (std::size_t index = 0; index < program_.losses.size(); ++index) {
    addresses[program_.losses[index].seed] = scales_.seed(index);
  }
  return addresses;
}

optim::UpdateOperands TrainStep::update_operands() const {
  const ParameterArena& arena = replica_.parameters();
  optim::UpdateOperands operands{
      .training = program_,
      .weights = arena.data(),
      .gradient = accumulator_->gradient(),
      .gradient_arena = padded_end(arena.reduced()),
      .variable_arena = padded_end(arena.slots()),
      .shares = sync_.owned_ranges(buckets_),
      .shard = sync_.shard(),
      .all_reduce_norms =
          [&sync = sync_](double* norms, std::int64_t count, Stream& stream) {
            sync.all_reduce_norms(std::span(norms, count), stream);
          },
      .loss = scales_.divisor(),
      .examples = totals_.total_examples(),
      .settings = replica_.settings(),
      .average = arena.average().data(),
      .average_decay = options_.ema};
  for (const ParameterSlot& slot : arena.trained()) {
    operands.segments.push_back({slot.elements, slot.variable->options.decays});
  }
  for (const ParameterSlot& slot : arena.reduced().subspan(arena.trained().size())) {
    operands.tracking.averages.push_back({slot.elements, slot.variable->momentum});
  }
  for (const ParameterSlot& slot : arena.slots()) {
    if (slot.variable->kind != Variable::Kind::counter || slot.variable->frozen) continue;
    operands.tracking.counters.push_back(slot.elements.begin);
  }
  return operands;
}

}  // namespace lockstep
