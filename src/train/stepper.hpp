#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include <lockstep/optim/optimizer.hpp>

#include "optim/update.hpp"
#include "train/feeder.hpp"
#include "train/losses.hpp"
#include "train/memory_plan.hpp"
#include "train/reducer.hpp"
#include "train/replayer.hpp"
#include "train/replica.hpp"
#include "train/stepping.hpp"

namespace lockstep {

/// A replica's training step: compute, reduce, decide, commit. All ranks make each call together.
class Stepper final : public Stepping {
 public:
  /// The replica, the program and the policy must outlive it.
  Stepper(Replica& replica, const Program& training, const StepPolicy& policy,
          const optim::Optimizer& optimizer, double clip_norm);
  ~Stepper() override;

  /// Prepares for batches of `batch_size`, in shares of up to `memory.examples`, and adds its own
  /// needs to `memory`. Throws InputError if such a step cannot run, as when it needs more than
  /// `room` bytes.
  MemoryPlan plan(std::int64_t batch_size, MemoryPlan memory, std::size_t room);
  /// Throws InputError if each step would give a batch norm one value alone.
  void check_batch_norm(std::int64_t batch_size, std::int64_t largest_share, bool resumes) const;
  /// Enqueues a step. Nothing in it waits for the host.
  void start(const data::Batch& batch, double lr, const StepOptions& options) override;
  /// Waits for the oldest step that has been started.
  StepResult finish() override;
  /// Throws unless every step has been finished.
  void require_idle() const;
  /// Compares the variables and the optimizer's state with the other ranks'.
  std::vector<std::uint64_t> check_mirrored();

  const optim::Update& update() const { return update_; }
  const Losses& losses() const { return losses_; }
  /// Of the step last finished.
  const LossTallies& loss_tallies() const { return loss_tallies_; }

 private:
  /// What the host and the device tell each other about one step. Staging memory holds it.
  struct Exchange {
    StepSettings settings;
    StepRecord::Front own;
    StepRecord::Front all;
    UpdateDecision decision;
    // Only several losses need these.
    LossScales scales;
    std::array<StepRecord::Entry, NamedLosses::most> losses;
  };

  /// A step under way.
  struct Flight {
    Buffer exchange;
    Buffer notes;
    std::unique_ptr<Event> done;
  };

  Census take_census(const data::Batch& batch, bool veto) const;
  void read_losses(const Exchange& exchange, StepResult& result);
  void enqueue(const data::Batch& batch);
  FixedAddresses pins() const;
  optim::UpdateOperands update_operands() const;
  void check_exact(std::int64_t batch_size) const;
  void check_micro_batches(std::int64_t examples) const;

  Replica& replica_;
  Communicator& communicator_;
  std::unique_ptr<DeviceCollectives> own_sums_;
  DeviceCollectives& sums_;
  const Program& program_;
  const StepPolicy& policy_;
  bool has_collectives_;
  Losses losses_;
  Staged<LossScales> scales_;
  LossTallies loss_tallies_;
  Reducer reducer_;
  optim::Update update_;
  Executor executor_;
  Feeder feeder_;
  Replayer replayer_;
  std::array<Flight, 2> flights_;
  std::int64_t started_ = 0;
  std::int64_t finished_ = 0;
  std::int64_t number_ = 0;
};

}  // namespace lockstep
