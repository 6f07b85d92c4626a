// One training step of one replica:
//
//   forward and backward ─► all-reduce, bucket by bucket ─► decide ─► update
//
// The host only enqueues this on a stream, and nothing in it waits for the host. On a CPU the
// stream runs each call at once. On a GPU the host may be a whole step ahead.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <lockstep/train/trainer.hpp>

#include "device/plan_collectives.hpp"
#include "optim/update.hpp"
#include "step/accumulator.hpp"
#include "step/gpu_check.hpp"
#include "step/gpu_pipeline.hpp"
#include "step/gradient_sync.hpp"
#include "step/inputs.hpp"
#include "step/loss_scales.hpp"
#include "step/losses.hpp"
#include "step/nan_tracker.hpp"
#include "step/replica.hpp"
#include "step/step_totals.hpp"

namespace lockstep {

/// All ranks make each call together. After the first step of a size, none allocates.
class TrainStep final : private PlanCollectives {
 public:
  /// The most steps that may have been started and not finished.
  static constexpr int most_in_flight = 2;

  /// What it is given must outlive it.
  TrainStep(Context& context, Replica& replica, GradientSync& sync, const Program& training,
            const optim::Optimizer& optimizer, const TrainerOptions& options);
  ~TrainStep() override;
  TrainStep(const TrainStep&) = delete;
  TrainStep& operator=(const TrainStep&) = delete;

  /// Enqueues a step on this rank's share of a batch. The batch is free again on return.
  void start(const data::Batch& examples, const StepOptions& options);
  /// Returns the result of the oldest step in flight. Under local SGD it ends the round instead,
  /// and the ranks average their weights.
  StepResult finish() { return sync_.finish(*this); }
  /// Waits until the device has run the oldest step in flight.
  StepResult wait_for_oldest();
  /// With this ticket, `peek` gives the result of what is now the oldest step in flight.
  std::int64_t ticket_of_oldest() const { return finished_; }
  /// Returns that result if the device has it, without `non_finite_ranks`. Any thread may call it,
  /// until a step starts after that one has been finished.
  std::optional<StepResult> peek(std::int64_t ticket) const;
  int in_flight() const { return static_cast<int>(started_ - finished_); }
  /// Throws unless every step has been finished.
  void require_idle() const;
  /// Does the same, and then makes the replicas identical where the ranks have stepped alone.
  void settle() {
    require_idle();
    sync_.settle(*this);
  }

  /// What an update needs to know besides the summed gradient.
  struct UpdateInputs {
    /// What the gradient is divided by. With 0, the update is skipped.
    double divisor = 0;
    double examples = 0;
    double lr = 0;
  };
  /// Enqueues an update from the gradient arena.
  void enqueue_update();
  /// The same, for another step's gradient. `inputs` must lie in staging memory.
  void enqueue_update(const UpdateInputs& inputs);

  Context& context() const { return context_; }
  Replica& replica() const { return replica_; }
  GradientSync& sync() const { return sync_; }
  const Program& program() const { return program_; }
  const TrainerOptions& options() const { return options_; }
  bool has_sync_batch_norm() const { return blocking_all_reduces_ > 0; }
  const Accumulator& accumulator() const { return *accumulator_; }
  const optim::Update& update() const { return update_; }
  /// How many steps have run from a captured graph, if this job can capture any.
  std::optional<std::int64_t> graph_replays() const {
    return collectives_.capturable() ? std::optional(graphs_.replays()) : std::nullopt;
  }
  Executor& executor() { return executor_; }
  const Losses& losses() const { return losses_; }
  /// The tallies of the step that was last waited for.
  const LossTallies& loss_tallies() const { return loss_tallies_; }

 private:
  /// What the host and the device tell each other about one step. Staging memory holds it.
  struct StepIo {
    StepSettings settings;
    StepTotals::Summary own;
    StepTotals::Summary all;
    UpdateDecision decision;
    // Only several losses need these.
    Tally divisor;
    std::array<StepTotals::Entry, NamedLosses::most> losses;
  };
  /// The buffers of a step in flight.
  struct Slot {
    Buffer io;
    Buffer nan_notes;
    std::unique_ptr<Event> done;
  };

  void enqueue(const data::Batch& batch);
  void gradients_ready(std::size_t count, Stream& stream) override;
  void all_reduce(double* values, std::int64_t count, Stream& stream) override;
  void poll() override { collectives_.poll(); }

  StepResult read_result(const Slot& slot, LossTallies& tallies) const;
  void check_global_batch(std::int64_t own_examples);
  void upload_settings(const data::Batch& batch, const StepOptions& options, StepIo& io);
  void download_results(const Slot& slot);
  FixedAddresses addresses() const;
  optim::UpdateOperands update_operands() const;

  Context& context_;
  Replica& replica_;
  GradientSync& sync_;
  DeviceCollectives& collectives_;
  const Program& program_;
  const TrainerOptions& options_;
  double default_lr_;
  std::int64_t blocking_all_reduces_;

  Losses losses_;
  StepTotals totals_;
  LossScales scales_;
  std::vector<Bucket> buckets_;
  std::unique_ptr<Accumulator> accumulator_;
  NanTracker nan_tracker_;
  optim::Update update_;
  Executor executor_;
  ExampleIds example_ids_;
  GpuCheck gpu_check_;
  BatchUploader uploader_;
  CudaGraphCache graphs_;

  std::array<Slot, most_in_flight> slots_;
  std::int64_t started_ = 0;
  std::int64_t finished_ = 0;
  /// What messages call the latest step.
  std::int64_t number_ = 0;
  LossTallies loss_tallies_;

  // These are the micro-batch and the bucket that `enqueue` is working on.
  bool is_first_micro_batch_ = true;
  bool is_last_micro_batch_ = true;
  std::size_t next_bucket_ = 0;
};

}  // namespace lockstep
