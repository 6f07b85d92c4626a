#include "step/loss_scales.hpp"

#include "graph/expression.hpp"

namespace lockstep {

LossScales::Counter::Counter(const Program& counting, Replica& replica, bool exact)
    : counts(replica.device(), counting, exact),
      executor(counting, counts.add_addresses(replica.addresses_of(counting, Mode::training)),
               replica.workspace()) {}

LossScales::LossScales(const Program& training, Replica& replica, const StepTotals& totals,
                       bool exact)
    : replica_(replica), totals_(totals), scales_(replica.device()) {
  scales_.host() = {};
  scales_.host().seeds[0].value = static_cast<float>(training.losses[0].weight);
  scales_.upload(replica.stream());
  replica.stream().synchronize();
  if (!training.counting) return;
  Counter& counter = counter_.emplace(*training.counting, replica, exact);
  for (std::size_t loss = 0; loss < training.losses.size(); ++loss) {
    counter.kernels.push_back(kernel_for(counter.counts, loss, training.losses[loss].weight));
  }
}

void LossScales::enqueue(const data::Batch& batch, DeviceCollectives& collectives,
                         Timeline& timeline) {
  if (!counter_) return;
  Stream& stream = replica_.stream();
  Counter& counter = *counter_;
  timeline.enter(Phase::forward);
  // The step's own totals so far hold this rank's example count and its veto.
  counter.counts.reset(stream);
  stream.copy(counter.counts.summary(), totals_.summary(), sizeof(StepTotals::Summary));
  replica_.for_micro_batches(batch, [&](Range part) {
    counter.executor.run(batch, part, stream);
    counter.counts.add_micro_batch(stream);
  });
  const std::int64_t begin = Timeline::now();
  collectives.all_reduce(counter.counts.elements(), stream);
  timeline.all_reduce_ended(begin);
  for (const BoundKernel& kernel : counter.kernels) kernel.run(stream);
}

BoundKernel LossScales::kernel_for(const StepTotals& counts, std::size_t loss,
                                   double weight) const {
  MapWriter writer;
  std::vector<TensorRef> inputs;
  const auto count_of = [&](Tally* tally) {
    inputs.push_back({{DType::f64, {1}}, &tally->count});
    return writer.load(static_cast<int>(inputs.size()) - 1);
  };
  Tally* const divisor = &scales_.device()->divisor;
  const Expression examples = count_of(counts.total_examples());
  const Expression count = count_of(counts.total(loss));
  // A veto makes the first loss's count negative.
  const Expression vetoed = is_less(count_of(counts.total(0)), 0.0F);
  const Expression so_far = loss == 0 ? Expression(0.0F) : count_of(divisor);

  const Expression is_empty = is_equal(count, 0.0F);
  const std::array results{choose(is_empty, 0.0F, static_cast<float>(weight) * examples / count),
                           choose(vetoed, 0.0F, choose(is_empty, so_far, examples))};
  return {replica_.device(),
          writer.finish(results).map,
          inputs,
          {{{DType::f32, {1}}, seed(loss)}, {{DType::f64, {1}}, &divisor->count}}};
}

}  // namespace lockstep
