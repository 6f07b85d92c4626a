#include "train/stepper.hpp"

#include <algorithm>
#include <cmath>
#include <exception>

#include "core/fail.hpp"
#include "graph/builtin.hpp"
#include "train/backends.hpp"
#include "train/inputs.hpp"
#include "train/internals.hpp"
#include "train/mirror.hpp"
#include "train/timeline/timeline.hpp"

namespace lockstep {

Stepper::Stepper(Replica& replica, const Program& training, const StepPolicy& policy,
                 const optim::Optimizer& optimizer, double clip_norm)
    : replica_(replica),
      communicator_(replica.strategy().communicator()),
      own_sums_(policy.alone ? collectives::make_local_collectives(communicator_,
                                                                   device_of(replica.strategy()))
                             : nullptr),
      sums_(own_sums_ ? *own_sums_ : *backend_of(replica.strategy()).sums),
      program_(training),
      policy_(policy),
      has_collectives_(count_collectives(training) > 0),
      losses_(training),
      scales_(device_of(replica.strategy())),
      reducer_(replica, sums_, training, policy),
      update_(device_of(replica.strategy()), optimizer, clip_norm, update_operands()),
      executor_(training, pins(), replica.workspace(), &reducer_, &timeline_of(replica.strategy())),
      feeder_(device_of(replica.strategy()), sums_),
      replayer_(communicator_) {
  Device& device = device_of(replica.strategy());
  for (Flight& flight : flights_) {
    flight = {device.allocate_staging(sizeof(Exchange)),
              device.allocate_staging(reducer_.notes().size()), device.make_event()};
  }
  scales_.host() = losses_.scales({});
  scales_.upload(replica.stream());
  replica.stream().synchronize();
}

Stepper::~Stepper() {
  // In this order: NCCL does not let go while a recording holds it, and a stream that waits for a
  // rank that has failed never ends.
  replayer_.forget();
  try {
    while (std::uncaught_exceptions() == 0 && finished_ < started_) finish();
  } catch (const Error&) {
    sums_.abandon();
  }
  if (std::uncaught_exceptions() > 0) sums_.abandon();
  drain(replica_.stream());
}

FixedAddresses Stepper::pins() const {
  FixedAddresses pins = replica_.pins_of(program_);
  for (const auto* sums : {&program_.gradients, &program_.statistics}) {
    for (const NamedValue& sum : *sums) {
      pins[sum.value] = reducer_.gradient() + replica_.variables().find(sum.name)->elements.begin;
    }
  }
  for (std::size_t index = 0; index < program_.losses.size(); ++index) {
    pins[program_.losses[index].seed] = &scales_.device()->seeds[index];
  }
  return pins;
}

optim::UpdateOperands Stepper::update_operands() const {
  const Variables& variables = replica_.variables();
  optim::UpdateOperands operands{
      .weights = variables.arena(),
      .gradient = reducer_.gradient(),
      .elements = padded_end(variables.trained()),
      .gradient_arena = padded_end(variables.reduced()),
      .variable_arena = padded_end(variables.slots()),
      .shares = reducer_.shares(),
      .loss = losses_.several() ? &scales_.device()->divisor : replica_.record().total(0),
      .examples = replica_.record().total_examples(),
      .settings = replica_.settings().device()};
  if (policy_.sharded) {
    operands.sum = [&sums = sums_](double* values, std::int64_t count, Stream& stream) {
      sums.sum(std::span(values, count), stream);
    };
  }
  for (const Slot& slot : variables.trained()) {
    operands.segments.push_back({slot.elements, slot.variable->options.decays});
  }
  for (const Slot& slot : variables.reduced().subspan(variables.trained().size())) {
    operands.tracking.averages.push_back({slot.elements, slot.variable->momentum});
  }
  for (const Slot& slot : variables.slots()) {
    if (slot.variable->kind != Variable::Kind::counter || slot.variable->frozen) continue;
    operands.tracking.counters.push_back(slot.elements.begin);
  }
  return operands;
}

void Stepper::check_micro_batches(std::int64_t examples) const {
  const std::int64_t micro_batch = replica_.micro_batch_of(examples);
  if (!has_collectives_ || micro_batch == examples) return;
  reject(
      "synchronized batch norm needs a rank's {} examples at once, and the micro-batch is {}.\n"
      "Use --batch-norm local, more ranks, or a --micro-batch of {}.",
      examples, micro_batch, examples);
}

void Stepper::check_exact(std::int64_t batch_size) const {
  const std::int64_t least = ceil_div(batch_size, most_exact_micro_batches);
  if (!policy_.exact || replica_.micro_batch_of(batch_size) >= least) return;
  reject(
      "--exact adds up at most {} micro-batches a step.\nFor a batch of {}, use a --micro-batch of "
      "{} or more.",
      most_exact_micro_batches, batch_size, least);
}

void Stepper::check_batch_norm(std::int64_t batch_size, std::int64_t largest_share,
                               bool resumes) const {
  const auto leaves_one = [&](std::int64_t examples) {
    const std::int64_t micro_batch = replica_.micro_batch_of(examples);
    // A run that has begun with an example left over cannot change its batch size.
    return micro_batch == 1 || (!resumes && examples > 0 && examples % micro_batch == 1);
  };
  const int ranks = communicator_.size();
  const bool is_even = largest_share == ceil_div(batch_size, ranks);
  // In these two modes the ranks' shares do not decide which examples are normalized together.
  const bool has_lone_example =
      has_collectives_ || policy_.exact
          ? batch_size == 1 || (policy_.exact && leaves_one(batch_size))
          : leaves_one(largest_share) || (is_even && leaves_one(batch_size / ranks));
  if (!has_lone_example) return;
  for (const Node& node : program_.nodes) {
    const auto* const statistics =
        std::get_if<kernels::BatchStatistics>(spec_of<kernels::Spec>(*node.operation));
    if (statistics == nullptr || statistics->positions > 1) continue;
    const std::string& mean =
        std::ranges::find(program_.variables, node.inputs[2], &Variable::value)->name;
    reject(
        "in each step, the batch norm {} would get one example alone, and one value has no "
        "variance.\n{}",
        mean.substr(0, mean.rfind('.')),
        batch_size == 1 ? "Use a --batch-size of 2 or more."
                        : "Choose --batch-size, --micro-batch and the ranks so that each "
                          "micro-batch has 2 examples or more.");
  }
}

MemoryPlan Stepper::plan(std::int64_t batch_size, MemoryPlan memory, std::size_t room) {
  const std::int64_t examples = memory.examples;
  check_exact(batch_size);
  check_micro_batches(examples);
  memory.micro_batch = replica_.micro_batch_of(examples);
  memory.variables = padded_end(replica_.variables().slots()) * sizeof(float);
  memory.gradient = reducer_.bytes(false);
  memory.carried_gradient = reducer_.bytes(true);
  for (const optim::State& state : update_.state()) memory.optimizer += state.values.bytes();
  for (const Input& input : program_.inputs) {
    memory.input += (1 + data::LoaderOptions{}.prefetch) *
                    program_.types[input.value].in_batch(examples).bytes();
  }
  return fit_into(memory, room, executor_);
}

Census Stepper::take_census(const data::Batch& batch, bool veto) const {
  Census census = losses_.count(batch, veto);
  if (policy_.alone) return census;
  const std::int64_t begin = Timeline::now();
  communicator_.all_reduce({&census, sizeof(census) / sizeof(std::int64_t), DType::i64});
  timeline_of(replica_.strategy()).met(begin);
  check_exact(census.examples);
  return census;
}

void Stepper::start(const data::Batch& batch, double lr, const StepOptions& options) {
  if (started_ - finished_ == std::ssize(flights_)) {
    fail("a third step was started. Call finish_step first.");
  }
  number_ = options.number > 0 ? options.number : number_ + 1;
  communicator_.set_step(number_);
  const std::int64_t examples = std::ssize(batch.ids);
  check_batch(program_, batch);
  check_micro_batches(examples);
  const Census census =
      losses_.several() || policy_.exact ? take_census(batch, options.veto) : Census{};

  // All that changes from step to step goes ahead of the part that can be replayed.
  Stream& stream = replica_.stream();
  const StepRecord& record = replica_.record();
  const Flight& flight = flights_.at(started_++ % 2);
  Exchange& exchange = *flight.exchange.as<Exchange>();
  exchange.settings = {replica_.settings().host().seed, batch.epoch, lr};
  exchange.own = StepRecord::Front::of_rank(examples, options.flags, options.veto);
  record.reset(stream);
  stream.copy(record.front(), &exchange.own, sizeof(exchange.own));
  stream.copy(replica_.settings().device(), &exchange.settings, sizeof(StepSettings));
  if (losses_.several()) {
    exchange.scales = losses_.scales(census);
    stream.copy(scales_.device(), &exchange.scales, sizeof(LossScales));
  }
  const data::Batch& fed = feeder_.feed(batch, stream);

  if (sums_.capturable()) {
    replayer_.run({examples, replica_.workspace().generation(), feeder_.data()}, stream,
                  [&] { enqueue(fed); });
  } else {
    enqueue(fed);
  }

  stream.copy(&exchange.all, record.front(), sizeof(exchange.all));
  if (losses_.several()) {
    stream.copy(exchange.losses.data(), record.total(0),
                program_.losses.size() * sizeof(StepRecord::Entry));
  }
  if (const auto notes = reducer_.notes(); !notes.empty())
    stream.copy(flight.notes.data(), notes.data(), notes.size());
  stream.copy(&exchange.decision, update_.decision(), sizeof(UpdateDecision));
  stream.record(*flight.done);
  feeder_.release_batch();
}

void Stepper::enqueue(const data::Batch& batch) {
  Stream& stream = replica_.stream();
  replica_.for_micro_batches(batch, [&](Range part) {
    reducer_.begin_micro_batch(part.begin == 0, part.end == std::ssize(batch.ids));
    executor_.run(batch, part, stream);
    replica_.record().add_partials(stream);
  });
  reducer_.finish(replica_.record().elements(), stream);
  update_.run(stream);
  reducer_.gather(replica_.variables().arena(), stream);
}

StepResult Stepper::finish() {
  if (started_ == finished_) fail("there is no step to finish. Call start_step first.");
  communicator_.set_step(number_);
  const Flight& flight = flights_.at(finished_++ % 2);
  sums_.wait(*flight.done);
  const Exchange& exchange = *flight.exchange.as<Exchange>();
  StepResult result{.gradient_norm = exchange.decision.gradient_norm,
                    .examples = static_cast<std::int64_t>(exchange.all.head.examples.count),
                    .skipped = !exchange.decision.commit,
                    .vetoed = exchange.all.vetoed(),
                    .flags = exchange.all.flags()};
  read_losses(exchange, result);
  if (!std::isfinite(result.gradient_norm)) {
    result.non_finite_ranks = find_origins(
        communicator_, {flight.notes.as<double>(), reducer_.notes().size() / sizeof(double)});
  }
  return result;
}

void Stepper::read_losses(const Exchange& exchange, StepResult& result) {
  loss_tallies_[0] = exchange.all.loss;
  for (std::size_t index = 1; index < program_.losses.size(); ++index) {
    loss_tallies_.at(index) = exchange.losses.at(index).tally;
  }
  // A veto has taken the place of the first count.
  if (result.vetoed) loss_tallies_.fill({});
  losses_.report(loss_tallies_, result);
  const Tally& divisor = losses_.several() ? exchange.scales.divisor : loss_tallies_[0];
  result.targets = static_cast<std::int64_t>(divisor.count);
}

void Stepper::require_idle() const {
  if (started_ != finished_) fail("a step is still under way. Call finish_step first.");
}

std::vector<std::uint64_t> Stepper::check_mirrored() {
  require_idle();
  const Variables& variables = replica_.variables();
  std::vector<Mirrored> arrays;
  const auto add = [&](std::string name, const float* arena, const Slot& slot) {
    arrays.push_back({std::move(name), {arena + slot.elements.begin, arena + slot.elements.end}});
  };
  for (const Slot& slot : variables.slots()) add(slot.variable->name, variables.arena(), slot);
  for (const optim::State& state : update_.state()) {
    if (policy_.sharded) break;  // Then each part has one owner.
    for (const Slot& slot : variables.trained()) {
      add(fmt::format("the optimizer's {} of {}", state.name, slot.variable->name),
          state.values.as<float>(), slot);
    }
  }
  return compare_replicas(communicator_, replica_.stream(), arrays);
}

}  // namespace lockstep
