#include "step/async_sync.hpp"

#include <algorithm>
#include <cmath>

#include "core/fail.hpp"
#include "core/text.hpp"
#include "runtime/agreement.hpp"
#include "step/train_step.hpp"

namespace lockstep {

AsyncSync::AsyncSync(Context& context, const TrainerOptions& options)
    : GradientSync(context, Compression::none,
                   {.staleness = options.staleness,
                    .may_run_ahead = false,
                    .allows_balancing = false,
                    .could_send_less = false,
                    .replicates_optimizer = false}),
      own_collectives_(collectives::make_local_collectives(context.communicator, *context.device)),
      compression_(options.compression),
      transfers_(std::max<std::int64_t>(options.staleness + 1, TrainStep::most_in_flight)) {}

void AsyncSync::allocate_transfers(std::int64_t floats) {
  Device& device = *context_.device;
  const std::size_t bytes = slots() * floats * sizeof(float);
  if (!device.asynchronous() && bytes > device.available_bytes() / context_.ranks_on_device) {
    reject("the sums under way take {} a rank, and do not fit.\nLower `TrainerOptions::staleness`.",
           format_bytes(bytes));
  }
  host_memory_ = context_.asynchronous_ranks > 0 ? device.allocate_staging(bytes)
                                                 : context_.communicator.allocate(bytes);
  for (std::int64_t slot = 0; Transfer & transfer : transfers_) {
    transfer.values = host_memory_.as<float>() + slot++ * floats;
    transfer.departed = device.make_event();
    transfer.requests.reserve(3);
  }
}

std::size_t AsyncSync::transfer_bytes() const {
  return context_.device->asynchronous() ? 0 : host_memory_.bytes();
}

void AsyncSync::resume(Range under_way) {
  landed_ = under_way.begin;
  departed_ = started_ = summed_ = finished_ = under_way.end;
  for (std::int64_t number = landed_; number < departed_; ++number) {
    transfer_of(number).number = number;
    transfer_of(number).report = {};
  }
}

void AsyncSync::before_step(TrainStep& step) {
  if (unfinished(step) < std::ssize(transfers_)) return;
  fail("a step was started while {} were unfinished. Call finish_step first.", slots());
}

void AsyncSync::after_step(TrainStep& step, std::int64_t examples, const StepOptions& options) {
  const auto land_before = [&](std::int64_t end) {
    for (; landed_ < end; ++landed_) {
      await_sums(step, landed_ + 1);
      land(step, transfer_of(landed_));
    }
  };
  // A GPU has this step to work on, while its host waits for the end of the one before.
  start_all_reduces(step, departed_);
  Transfer& transfer = transfer_of(departed_);
  transfer.number = departed_;
  transfer.report = {};
  // A fragment that is due to land and to depart in one step must land first. A gradient must leave
  // the arena before an older one takes its place.
  const std::int64_t due = departed_ + 1 - traits().staleness;
  if (lands_first()) land_before(std::min(due, departed_));
  depart(step, transfer, examples, options);
  step.replica().stream().record(*transfer.departed);
  ++departed_;
  if (context_.asynchronous_ranks == 0) start_all_reduces(step, departed_);
  land_before(lands_all(options) ? departed_ : due);
}

/// All ranks get here at the same points of the program, so their collectives have one order.
void AsyncSync::start_all_reduces(TrainStep& step, std::int64_t end) {
  Communicator& communicator = context_.communicator;
  for (; started_ < end; ++started_) {
    Transfer& transfer = transfer_of(started_);
    const StepResult own = step.wait_for_oldest();
    own_collectives_->wait(*transfer.departed);
    const double norm = own_gradient_norm(transfer, own);
    transfer.is_own_gradient_finite = std::isfinite(norm);

    Report& report = transfer.report;
    report.examples = static_cast<double>(own.examples);
    report.targets = own.targets;
    report.gradient_norms = norm * report.examples;
    report.vetoes = own.vetoed ? 1 : 0;
    report.non_finite = transfer.is_own_gradient_finite ? 0 : 1;
    for (int bit = 0; double& flag : report.flags) flag = own.flags >> bit++ & 1;
    report.losses = step.loss_tallies();

    const auto start = [&](Elements elements, Compression compression) {
      if (elements.count == 0) return;
      transfer.requests.push_back(
          communicator.start_all_reduce(elements, Reduction::sum, compression));
    };
    const std::int64_t compressed = compression_ == Compression::none ? 0 : transfer.compressible;
    start({&report, sizeof(Report) / sizeof(double), DType::f64}, Compression::none);
    start({transfer.values, compressed, DType::f32}, compression_);
    start({transfer.values + compressed, transfer.count - compressed, DType::f32},
          Compression::none);
  }
}

void AsyncSync::await_sums(TrainStep& step, std::int64_t end) {
  start_all_reduces(step, end);
  for (; summed_ < end; ++summed_) {
    std::vector<Request>& requests = transfer_of(summed_).requests;
    for (const Request request : requests) context_.communicator.wait(request);
    requests.clear();
  }
}

StepResult AsyncSync::finish(TrainStep& step) {
  if (unfinished(step) == 0) fail("there is no step to finish. Call start_step first.");
  await_sums(step, finished_ + 1);
  const Transfer& transfer = transfer_of(finished_++);
  const Report& all = transfer.report;

  StepResult result{.examples = static_cast<std::int64_t>(all.examples), .vetoed = all.vetoes > 0};
  for (int bit = 0; const double flag : all.flags) result.flags |= (flag > 0 ? 1 : 0) << bit++;
  step.losses().report(result.vetoed ? LossTallies{} : all.losses, result);
  if (!result.vetoed && all.targets > 0) {
    result.targets = all.targets;
    result.gradient_norm = gradient_norm(transfer);
  }
  result.skipped = result.targets == 0 || !std::isfinite(result.gradient_norm);
  if (!std::isfinite(result.gradient_norm) && all.non_finite > 0) {
    const std::vector finite = all_gather_value<std::int32_t>(
        context_.communicator, transfer.is_own_gradient_finite ? 1 : 0);
    for (int rank = 0; rank < context_.ranks(); ++rank) {
      if (finite[rank] == 0) result.non_finite_ranks.push_back(rank);
    }
  }
  return result;
}

void AsyncSync::discard_unfinished(TrainStep& step) {
  await_sums(step, departed_);
  finished_ = departed_;
}

}  // namespace lockstep
