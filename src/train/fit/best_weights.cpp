// A run with patience ends with the weights of its best evaluation. Its last checkpoint keeps those
// of the last step, so that more patience can extend it.
#include <filesystem>
#include <utility>

#include <fmt/core.h>

#include <lockstep/io/safetensors.hpp>

#include "core/fail.hpp"
#include "train/checkpoints/patience.hpp"
#include "train/fit/observers.hpp"
#include "train/fit/run_folder.hpp"

namespace lockstep {
namespace {

class BestWeights final : public FitObserver {
 public:
  BestWeights(Trainer& trainer, const FitOptions& options, RunFolder* folder)
      : trainer_(trainer), options_(options), folder_(folder) {}

  /// A run with a folder has them in a checkpoint, and needs no copy.
  void review(FitState& state) override {
    if (options_.out.empty() && trainer_.strategy().rank() == 0 && state.is_at_best()) {
      copy_ = trainer_.variables();
    }
  }

  void on_finish(FitState& state) override {
    if (!state.is_finished() || state.is_at_best()) return;
    FitResult& result = state.result;
    if (!result.best) {
      return state.end_with(
          Error(fmt::format("training has failed: val_{} was never finite.\nLook for huge values "
                            "in the validation set, or lower the learning rate.",
                            options_.monitor.metric)),
          "training has failed");
    }
    TensorMap last = trainer_.state();
    on_rank_0(trainer_.strategy().communicator(), [&] {
      if (folder_ != nullptr) copy_ = read(result.best->step);
      copy_.merge(last);
    });
    trainer_.restore(std::exchange(copy_, {}));
    result.replica_hashes = trainer_.check_replicas();
    // A checkpoint of release 0.1.0 has only the monitored metric of it.
    state.best_evaluation.metrics[options_.monitor.metric] = result.best->value;
    state.best_evaluation.examples = result.validation.value().examples;
    result.validation = state.best_evaluation;
    trainer_.strategy().print(fmt::format("the model is that of step {}, whose val_{} was the best",
                                          result.best->step, options_.monitor.metric));
  }

 private:
  TensorMap read(std::int64_t step) const {
    const std::filesystem::path checkpoint = folder_->checkpoints().path_of(step);
    if (!is_there(checkpoint)) {
      reject(
          "the best weights were those of step {}, and {} is gone.\nPut it back, or leave "
          "--patience out to end with the last step's.",
          step, checkpoint.string());
    }
    return io::read_safetensors(checkpoint / CheckpointStore::model_file);
  }

  Trainer& trainer_;
  const FitOptions& options_;
  RunFolder* folder_;
  TensorMap copy_;
};

}  // namespace

std::unique_ptr<FitObserver> end_with_best(Trainer& trainer, const FitOptions& options,
                                           RunFolder* folder) {
  return std::make_unique<BestWeights>(trainer, options, folder);
}

}  // namespace lockstep
