#include "step/eval_step.hpp"

#include <array>
#include <cmath>

#include "step/inputs.hpp"
#include "step/losses.hpp"

namespace lockstep {

EvalStep::EvalStep(Context& context, Replica& replica, const Program& evaluation,
                   std::uint64_t seed, bool exact)
    : context_(context),
      replica_(replica),
      program_(evaluation),
      seed_(seed),
      exact_(exact),
      settings_(replica.device()),
      totals_(replica.device(), evaluation, exact),
      executor_(evaluation, addresses(), replica.workspace()),
      gpu_check_(evaluation, replica, context) {
  settings_.host() = {.seed = seed};
  settings_.upload(replica.stream());
  replica.stream().synchronize();
}

FixedAddresses EvalStep::addresses() const {
  FixedAddresses addresses = totals_.add_addresses(replica_.addresses_of(program_));
  addresses[program_.step_settings] = settings_.device();
  return addresses;
}

data::Loader EvalStep::read_once(const data::Dataset& dataset, std::int64_t batch_size) const {
  check_one_pass(context_.communicator, program_, dataset, batch_size);
  const data::Sampler sampler(*dataset,
                              {.batch_size = batch_size,
                               .shuffle = false,
                               .seed = seed_,
                               .ranks = context_.ranks(),
                               .grain = exact_ ? replica_.micro_batch_of(batch_size) : 1});
  data::LoaderOptions options = loader_options(context_, *dataset, sampler);
  options.steps = sampler.steps_per_epoch();
  return {dataset, sampler, options};
}

Evaluation EvalStep::evaluate(const data::Dataset& dataset, std::int64_t batch_size) {
  data::Loader loader = read_once(dataset, batch_size);
  Stream& stream = replica_.stream();
  Evaluation result;
  totals_.reset(stream);
  while (const data::Batch* batch = loader.next()) {
    check_batch(program_, *batch);
    gpu_check_.run(*batch);
    replica_.for_micro_batches(*batch, [&](Range part) {
      executor_.run(*batch, part, stream);
      totals_.add_micro_batch(stream);
    });
    stream.synchronize();
    // A collective after each batch keeps a slow rank from falling a whole timeout behind.
    std::array counted{std::ssize(batch->ids)};
    context_.communicator.all_reduce(counted);
    result.examples += counted[0];
  }

  std::vector<Tally> tallies(program_.tallies.size());
  for (std::size_t index = 0; index < tallies.size(); ++index) {
    copy_and_wait(stream, &tallies[index], totals_.total(index), sizeof(Tally));
  }
  context_.communicator.all_reduce({tallies.data(), 2 * std::ssize(tallies), DType::f64});
  for (std::size_t index = 0; index < tallies.size(); ++index) {
    const NamedValue& tally = program_.tallies[index];
    const double mean = mean_of(tallies[index]);
    result.metrics[tally.name] = tally.report == Report::exp_of_mean ? std::exp(mean) : mean;
  }
  result.metrics[std::string(total_loss)] = weighted_loss(program_, tallies);
  return result;
}

}  // namespace lockstep
