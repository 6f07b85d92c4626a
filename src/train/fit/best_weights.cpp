// A run with patience ends with the weights of its best evaluation. Its last checkpoint keeps those
// of the last step, so that more patience can extend it.
#include <string>
#include <string_view>
#include <utility>

#include <fmt/core.h>

#include <lockstep/train/saved_weights.hpp>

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
      return state.fail_for(
          fmt::format("val_{} was never finite", options_.monitor.metric),
          "Lower the learning rate, or look for huge values in the validation set.");
    }
    const Strategy& strategy = trainer_.strategy();
    Communicator& communicator = strategy.communicator();
    on_thread_of_rank_0(communicator, [&] {
      if (folder_ != nullptr) copy_ = read(result.best->step);
    });
    // A run may have had neither checkpoints nor patience when it was at its best.
    if (communicator.broadcast_text(copy_.empty() ? "" : "found").empty()) {
      return strategy.print(
          fmt::format("the model is the last step's, since the best, of step {}, has no checkpoint",
                      result.best->step));
    }
    copy_.merge(trainer_.state());
    trainer_.restore(std::exchange(copy_, {}));
    state.model_step = result.best->step;
    result.replica_hashes = trainer_.check_replicas();
    // A checkpoint of release 0.1.0 has only the monitored metric of it.
    state.best_evaluation.metrics[options_.monitor.metric] = result.best->value;
    state.best_evaluation.examples = result.validation.value().examples;
    result.validation = state.best_evaluation;
    strategy.print(fmt::format("the model is that of step {}, whose val_{} was the best",
                               result.best->step, options_.monitor.metric));
  }

 private:
  TensorMap read(std::int64_t step) const {
    if (!is_there(folder_->checkpoints().path_of(step))) return {};
    try {
      return read_saved_weights(folder_->path(), std::to_string(step)).variables;
    } catch (const InputError& error) {
      const std::string_view message = error.what();
      reject("{}\nIt has the best weights. Restore it, or remove it to end with the last step's.",
             message.substr(0, message.find('\n')));
    }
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
