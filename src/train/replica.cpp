#include "train/replica.hpp"

#include <array>
#include <cmath>

#include "core/fail.hpp"
#include "train/backends.hpp"
#include "train/inputs.hpp"
#include "train/internals.hpp"
#include "train/losses.hpp"

namespace lockstep {

void drain(Stream& stream) noexcept {
  try {
    stream.synchronize();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed stream runs nothing more
  }
}

Replica::Replica(Strategy& strategy, const Program& layout, const Program& evaluation,
                 std::uint64_t seed, std::int64_t micro_batch, const StepPolicy& policy)
    : strategy_(strategy),
      evaluation_(evaluation),
      micro_batch_(micro_batch),
      exact_(policy.exact),
      stream_(device_of(strategy).make_stream()),
      settings_(device_of(strategy)),
      variables_(layout, device_of(strategy), *stream_,
                 [&](std::size_t bytes) {
                   const bool travels = policy.sharded || policy.alone;
                   return travels ? backend_of(strategy).sums->allocate(bytes)
                                  : device_of(strategy).allocate(bytes);
                 }),
      record_(device_of(strategy), std::max(layout.tallies.size(), evaluation.tallies.size()),
              policy.exact),
      workspace_(device_of(strategy)),
      evaluator_(evaluation, pins_of(evaluation), workspace_) {
  if (micro_batch < 0) reject("the micro-batch cannot be {}", micro_batch);
  settings_.host().seed = seed;
  settings_.upload(*stream_);
  stream_->synchronize();
}

FixedAddresses Replica::pins_of(const Program& program) const {
  FixedAddresses pins{{program.step_settings, settings_.device()}};
  for (const Variable& variable : program.variables) {
    const Slot* slot = variables_.find(variable.name);
    if (slot == nullptr || slot->type != program.types[variable.value].in_batch(0)) {
      reject("the model's variable {} is not the same in evaluation as in training", variable.name);
    }
    pins[variable.value] = variables_.address(*slot);
  }
  for (std::size_t index = 0; index < program.tallies.size(); ++index) {
    pins[program.tallies[index].value] = record_.partial(index);
  }
  return pins;
}

data::Loader Replica::read_once(const Program& program, const data::Dataset& dataset,
                                std::int64_t batch_size) const {
  check_one_pass(strategy_.communicator(), program, dataset, batch_size);
  const data::Sampler sampler(*dataset, {.batch_size = batch_size,
                                         .shuffle = false,
                                         .seed = settings_.host().seed,
                                         .ranks = strategy_.ranks(),
                                         .grain = exact_ ? micro_batch_ : 1});
  data::LoaderOptions options = loader_options(strategy_, *dataset, sampler);
  options.steps = sampler.steps_per_epoch();
  return {dataset, sampler, options};
}

Evaluation Replica::evaluate(const data::Dataset& dataset, std::int64_t batch_size) {
  data::Loader loader = read_once(evaluation_, dataset, batch_size);
  Communicator& communicator = strategy_.communicator();
  Evaluation result;
  record_.reset(*stream_);
  while (const data::Batch* batch = loader.next()) {
    check_batch(evaluation_, *batch);
    gpu_check_.run(*batch);
    for_micro_batches(*batch, [&](Range part) {
      evaluator_.run(*batch, part, *stream_);
      record_.add_partials(*stream_);
    });
    stream_->synchronize();
    // Meeting after each batch keeps a slow rank from falling a whole timeout behind.
    std::array counted{std::ssize(batch->ids)};
    communicator.all_reduce(counted);
    result.examples += counted[0];
  }
  std::vector<Tally> totals(evaluation_.tallies.size());
  for (std::size_t index = 0; index < totals.size(); ++index) {
    stream_->copy(&totals[index], record_.total(index), sizeof(Tally));
  }
  stream_->synchronize();
  communicator.all_reduce({totals.data(), 2 * std::ssize(totals), DType::f64});

  for (std::size_t index = 0; index < evaluation_.tallies.size(); ++index) {
    const NamedValue& tally = evaluation_.tallies[index];
    const double mean = mean_of(totals[index]);
    result.metrics[tally.name] = tally.report == Report::exp_of_mean ? std::exp(mean) : mean;
  }
  result.metrics[std::string(total_loss)] = weighted_loss(evaluation_, totals);
  return result;
}

}  // namespace lockstep
