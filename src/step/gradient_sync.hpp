// How the ranks keep their replicas together. There are five forms:
//
//   all-reduce   Every rank gets the whole summed gradient, and updates every weight (as DDP does).
//   sharded      A reduce-scatter leaves each rank a share of the sum. It updates those weights,
//                and an all-gather sends them to the others (as ZeRO's first stage does).
//   local SGD    Ranks take a round of steps alone, and then average their weights.
//   delayed      As all-reduce, but a gradient is applied some steps after it was computed.
//   outer        Ranks step alone, and an outer optimizer joins their changes (as DiLoCo does).
//
// `choose_gradient_sync` picks one, and no other code asks which it has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <lockstep/train/trainer.hpp>

#include "optim/update.hpp"
#include "runtime/context.hpp"
#include "step/parameters.hpp"

namespace lockstep {

class TrainStep;

/// A tensor of a trainer's state, and where it lies in device memory.
struct StateTensor {
  std::string name;
  TensorType type;
  void* address = nullptr;
};
using StateTypes = std::map<std::string, TensorType, std::less<>>;

/// This class is the all-reduce form. The others override what they do differently.
class GradientSync {
 public:
  /// What the loop and its reports need to know. It is the same on all ranks.
  struct Traits {
    /// How many ranks add up their gradients in each step.
    int ranks_in_step = 1;
    /// How many steps the ranks take between synchronizations: 1, except in local SGD.
    std::int64_t steps_per_round = 1;
    /// How many later steps should start before a step's result is asked for, on any device.
    std::int64_t staleness = 0;
    /// Whether a GPU's next step may start before the result of this one is known.
    bool may_run_ahead = true;
    /// Whether the training is the same however a batch is divided among the ranks.
    bool allows_balancing = true;
    /// Whether compression or rarer synchronization could still be turned on.
    bool could_send_less = true;
    /// Whether every rank alone holds all of the optimizer's state.
    bool replicates_optimizer = true;
    /// Text to append to the line "planned memory".
    std::string memory_note;
  };

  GradientSync(Context& context, Compression compression, Traits traits)
      : context_(context), compression_(compression), traits_(std::move(traits)) {}
  virtual ~GradientSync() = default;
  GradientSync(const GradientSync&) = delete;
  GradientSync& operator=(const GradientSync&) = delete;

  const Traits& traits() const { return traits_; }

  // These set up a step.
  /// The collectives among the ranks that share a step.
  virtual DeviceCollectives& collectives() const { return *context_.collectives; }
  /// Allocates the parameter arena. The forms that send weights take memory that ranks can share.
  virtual Buffer allocate_parameters(std::size_t bytes) { return context_.device->allocate(bytes); }
  /// The parts of the arena in which this rank gets the summed gradient, and which it updates.
  virtual std::vector<Range> owned_ranges(std::span<const Bucket> buckets) const;
  /// The ranks among which the parameters that need one owner are divided.
  virtual optim::Shard shard() const { return {}; }
  /// Is called once, when the step has been constructed.
  virtual void attach(TrainStep& /*step*/) {}
  /// The device memory that it takes for itself.
  virtual std::size_t bytes() const { return 0; }

  // These are the course of a step, in order.
  virtual void before_step(TrainStep& /*step*/) {}
  /// Adds up counts in host memory, where a step needs them before it starts.
  virtual void all_reduce_counts(Elements counts);
  /// Starts to reduce a bucket. It runs beside the stream's later work.
  virtual void start(const Bucket& bucket, Elements gradient, Stream& stream);
  /// Makes later work on the stream wait for all the buckets' all-reduces.
  void wait(Stream& stream);
  /// Turns the squared norms of this rank's ranges into those of the whole parameters.
  virtual void all_reduce_norms(std::span<double> /*norms*/, Stream& /*stream*/) {}
  /// Enqueues the update that belongs to the step's own gradient.
  virtual void update(TrainStep& step);
  virtual void after_update(float* /*parameters*/, std::span<const Bucket> /*buckets*/,
                            Stream& /*stream*/) {}
  /// Is called once all of the step is enqueued, with this rank's examples and a definite rate.
  virtual void after_step(TrainStep& /*step*/, std::int64_t /*examples*/,
                          const StepOptions& /*options*/) {}
  /// Waits for the oldest step or round, and returns its result.
  virtual StepResult finish(TrainStep& step);
  /// How many steps have been started and not finished.
  virtual std::int64_t unfinished(const TrainStep& step) const;
  /// Waits for all of them, for a trainer that is destroyed in mid-step.
  virtual void discard_unfinished(TrainStep& step);

  // These serve evaluation, checks and checkpoints. No step may be unfinished.
  /// Whether the ranks hold variables of their own at the moment.
  virtual bool are_apart() const { return false; }
  /// Gives all ranks the same variables, which are the model. Later steps are not affected.
  virtual void settle(TrainStep& /*step*/) {}
  /// What must be identical on all ranks, besides the variables.
  virtual std::vector<StateTensor> replicated_state(TrainStep& step);
  /// Adds what this form keeps to rank 0's `state`, which has the variables and the optimizer's.
  virtual void save_state(TrainStep& /*step*/, TensorMap& /*state*/) {}
  /// Rank 0 alone: what `load_state` will take from `state`. It may be any other form's state.
  virtual StateTypes expected_state(TrainStep& /*step*/, const TensorMap& /*state*/) { return {}; }
  /// The reverse of `save_state`, once the rest has been restored.
  virtual void load_state(TrainStep& /*step*/, const TensorMap& /*state*/) {}
  /// Completes a host copy of the optimizer's state, which has zeros outside this rank's ranges.
  virtual void gather_state(Tensor& /*state*/) {}
  /// For a rank that is failing: lets the device's streams end without the other ranks.
  virtual void abandon() noexcept { collectives().abandon(); }

 protected:
  Compression compression_of(const Bucket& bucket) const;

  Context& context_;

 private:
  Compression compression_;
  Traits traits_;
};

/// The choice follows from the options, the model, the optimizer and where the ranks are, so it is
/// the same on all ranks and in every run. Throws InputError for options that contradict each
/// other.
std::unique_ptr<GradientSync> choose_gradient_sync(Context& context, const Program& training,
                                                   const optim::Optimizer& optimizer,
                                                   const TrainerOptions& options);

/// Synchronized batch norm is the default wherever the ranks meet within a step.
BatchNorm batch_norm_of(const TrainerOptions& options);

/// SGD with Nesterov's momentum, on the ranks' mean change in a round.
struct OuterOptimizer {
  double lr = 0;
  double momentum = 0;
};
/// Nothing, unless the options call for one. Throws InputError if they are out of bounds.
std::optional<OuterOptimizer> outer_optimizer_of(const TrainerOptions& options);

// Only `choose_gradient_sync` calls these.
std::unique_ptr<GradientSync> make_local_sgd(Context& context, std::int64_t steps_per_round);
std::unique_ptr<GradientSync> make_delayed_gradients(Context& context,
                                                     const TrainerOptions& options);
std::unique_ptr<GradientSync> make_outer_rounds(Context& context, const TrainerOptions& options,
                                                OuterOptimizer outer);

}  // namespace lockstep
