#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/tensor.hpp>
#include <lockstep/data/batch.hpp>
#include <lockstep/data/loader.hpp>
#include <lockstep/data/source.hpp>
#include <lockstep/graph/graph.hpp>
#include <lockstep/graph/model.hpp>
#include <lockstep/optim/optimizer.hpp>
#include <lockstep/train/fit.hpp>
#include <lockstep/train/lora.hpp>
#include <lockstep/train/results.hpp>
#include <lockstep/train/strategy.hpp>

namespace lockstep {

/// Which ranks apply the optimizer to a weight.
enum class UpdateMode : std::uint8_t {
  /// `sharded` where that is faster, or where the ranks might round differently.
  automatic,
  /// All of them.
  replicated,
  /// One, which sends it to the others. The optimizer's work and state shrink with the rank count.
  sharded,
};

struct TrainerOptions {
  /// Keys the initial weights, the shuffle and dropout.
  std::uint64_t seed = 0;
  /// The most examples that this rank computes at once. With 0, its whole share of a batch.
  std::int64_t micro_batch = 0;
  /// The gradient is scaled down to this norm where it is longer. 0 turns clipping off.
  double clip_norm = 0;
  /// The weights to start from: a safetensors file, an index of shards, or a folder with either.
  /// Only rank 0 reads it.
  std::filesystem::path init;
  /// For each class of the model, its number in the head of `init`, or -1 if it is new. Without
  /// any, the head is kept if it has as many classes.
  std::vector<std::int64_t> init_classes;
  /// Shell patterns for the variables that start as in a new model, whatever `init` has for them.
  std::vector<std::string> init_anew;
  /// Whether a checkpoint will replace the first weights. `init` then only identifies the run, and
  /// is not loaded.
  bool resumes = false;
  /// The default is `local` with a micro-batch, local SGD or staleness, and `sync` otherwise.
  std::optional<BatchNorm> batch_norm;
  /// Shell patterns, such as "layer[12].*", for the variables that training leaves as they are.
  std::vector<std::string> freeze;
  /// The reverse: if there are any, training changes only what they cover and `freeze` does not.
  std::vector<std::string> train_only;
  Recompute recompute = Recompute::none;
  UpdateMode update = UpdateMode::automatic;
  /// How the gradient travels between hosts.
  Compression compression = Compression::none;
  /// Gives the same bits on any number of ranks of one kind of hardware. It needs a micro-batch,
  /// and one thread a rank on a CPU. A loop of your own must cut each batch among the ranks at
  /// multiples of the micro-batch, as `Trainer::loader` does.
  bool exact = false;
  /// Above 1, local SGD: ranks take up to this many steps alone, and then average their variables
  /// and the optimizer's state. Each `start_step` is then one of those, and `finish_step` ends the
  /// round, with one result for all of it.
  std::int64_t sync_every = 1;
  /// Above 0, asynchronous training: an all-reduce travels while the ranks go on, and is applied
  /// this many steps later. With a `sync_every` of 1 it carries a gradient, and otherwise a
  /// fragment of the weights' change, for an outer optimizer (DiLoCo). Each step has its own
  /// `finish_step`.
  std::int64_t staleness = 0;
  /// The rate and the Nesterov momentum of that outer optimizer. Giving either also selects it in
  /// place of local SGD's plain average where there is no staleness.
  std::optional<double> outer_lr;
  std::optional<double> outer_momentum;
  /// Above 0, the decay of an exponential moving average of the weights and running statistics.
  /// That average is then the model: it is what is evaluated and saved, and what `variables` gives.
  double ema = 0;
  /// With a rank, the trainer's variables are the adapters alone, also for `init`.
  LoraOptions lora = LoraOptions();
};

/// Which batches a loop of your own gets. They are the ones that `fit` would train on.
struct LoopOptions {
  /// The length: exactly one of the two.
  std::int64_t epochs = 0;
  std::int64_t steps = 0;
  /// The global batch size, over all ranks.
  std::int64_t batch_size = 0;
  bool shuffle = true;
  /// Leaves out the batches of this many first steps, to go on from a checkpoint.
  std::int64_t steps_taken = 0;
};

/// What one rank brings to a step, besides its batch.
struct StepOptions {
  /// The learning rate, which must be the same on all ranks. The default is the optimizer's.
  std::optional<double> lr;
  /// Bits that all ranks find in the step's result if any rank sets them, as to ask for a stop.
  /// They travel with the loss, and cost nothing.
  std::uint16_t flags = 0;
  /// Makes all ranks skip the step.
  bool veto = false;
  /// What messages call the step. With 0, the one after the last.
  std::int64_t number = 0;
  /// Says that no step follows, so that delayed gradients are all applied in this one. It must be
  /// the same on all ranks.
  bool is_last = false;
};

/// One rank's replica of a model, and what keeps it identical to the others. Unless noted, all
/// ranks make each call together.
class LOCKSTEP_API Trainer {
 public:
  /// Checks that all ranks were given the same model and options, and mirrors rank 0's weights.
  Trainer(Strategy& strategy, const Model& model, const optim::Optimizer& optimizer,
          const TrainerOptions& options = {});
  ~Trainer();
  Trainer(const Trainer&) = delete;
  Trainer& operator=(const Trainer&) = delete;

  /// Trains on a data set, whose fields feed the model's inputs in order. A later call goes on from
  /// these weights and this optimizer state, with a shuffle and dropout of its own.
  FitResult fit(const data::Dataset& dataset, const FitOptions& options);

  /// Plans the step for a global batch size, and returns a summary of the model and its memory.
  /// Throws InputError if the step cannot run, as when it does not fit into memory. `fit` does
  /// this. Without `largest_share`, the ranks divide a batch evenly.
  std::string plan(std::int64_t batch_size, std::int64_t largest_share = 0);
  /// This rank's share of each batch, for `step`. It checks the data set and calls `plan`, and
  /// must not outlive the strategy.
  data::Loader loader(const data::Dataset& dataset, const LoopOptions& options);
  /// One step on the union of all ranks' batches. A batch that you make yourself needs its `ids`
  /// and `epoch` only for dropout.
  StepResult step(const data::Batch& batch, const StepOptions& options = {});
  /// `step` in two halves, so that a GPU need not wait for the host: start the next step, then
  /// finish the one before. The batch is free again on return. At most two steps may be unfinished,
  /// and none during any other call. With a staleness, one more than that may be unfinished, and
  /// only a loop that keeps them so never waits for the network.
  void start_step(const data::Batch& batch, const StepOptions& options = {});
  /// Waits for the oldest unfinished step.
  StepResult finish_step();
  /// The model's metrics over every example once. `batch_size` is over all ranks.
  Evaluation evaluate(const data::Dataset& dataset, std::int64_t batch_size);
  /// Throws, naming the variable and the rank, unless all replicas are identical. Returns each
  /// rank's hash of its variables and optimizer state.
  std::vector<std::uint64_t> check_replicas();
  /// Rank 0 writes the variables as a safetensors file.
  void save(const std::filesystem::path& path);

  /// On rank 0, all that training has changed: the variables under their names, and the optimizer's
  /// state under "optimizer/". It depends on no rank count, device or way to update. Other ranks
  /// get nothing. With `ema`, the weights that the optimizer updates are part of its state.
  /// Asynchronous training adds "optimizer/async/": the sums under way, and each rank's own weights
  /// and state. Erase those to go on from variables that you have changed.
  TensorMap state();
  /// Goes on from rank 0's `state`. Throws InputError on all ranks unless it fits in every way.
  void restore(const TensorMap& state);

  /// The last step's gradient of each trained parameter, on every rank: the mean over the global
  /// batch, after clipping. After a skipped step, each element is 0 or a NaN. In rounds it is this
  /// rank's own, and with delayed gradients it is the one that was applied last.
  TensorMap gradients();

  /// This rank alone: throws InputError unless the data set's fields fit the model's inputs.
  void check_fits(const data::Source& source) const;
  /// This rank alone: a copy of the variables, with PyTorch's names and layouts. With an outer
  /// optimizer they are this rank's own, until `fit`, `evaluate`, `save` or `state` averages them.
  TensorMap variables() const;

  Strategy& strategy() const;
  const optim::Optimizer& optimizer() const;
  const TrainerOptions& options() const;

 private:
  struct Impl;

  std::unique_ptr<Impl> impl_;
};

/// Compares the gradient of the loss on `batch` with finite differences, at the initial weights and
/// for some elements of each parameter. Throws InputError, naming the wrong one nearest to
/// the loss. It involves no other rank, and takes about 128 steps a parameter: keep both small.
LOCKSTEP_API void check_gradients(const Model& model, const data::Batch& batch,
                                  DeviceKind device = DeviceKind::cpu);

/// For a model that starts from random weights: throws InputError if the patterns of
/// `TrainerOptions::freeze` and `train_only` freeze its head. A Trainer checks this itself only for
/// a head that `init` lacks, since `restore` may yet bring a trained one.
LOCKSTEP_API void require_trainable_head(const Model& model, const std::vector<std::string>& freeze,
                                         const std::vector<std::string>& train_only = {});

}  // namespace lockstep
