// When a run saves.
#include <chrono>

#include <nlohmann/json.hpp>

#include "train/checkpoints/writer.hpp"
#include "train/fit/observers.hpp"
#include "train/fit/run_folder.hpp"
#include "train/fit/saved_state.hpp"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

class Checkpointer final : public FitObserver {
 public:
  Checkpointer(Trainer& trainer, const FitOptions& options, RunFolder* folder)
      : options_(options.checkpoints),
        keeps_best_(options.checkpoints.enabled || options.monitor.patience > 0),
        folder_(folder),
        writer_(trainer, folder != nullptr ? &folder->checkpoints() : nullptr, options_.keep) {}

  /// Rank 0's clock decides. A failure of the writer ends the job here, within a step.
  std::uint16_t before_step() override {
    if (folder_ == nullptr) return 0;
    folder_->lock().check();
    if (writer_.poll() || !options_.enabled || options_.steps > 0) return 0;
    const auto waited = std::chrono::floor<std::chrono::milliseconds>(Clock::now() - saved_at_);
    return waited >= options_.interval ? flag::save : 0;
  }

  bool needs_rest_after(const FitStep& step) const override {
    return options_.enabled && options_.steps > 0 && step.is_multiple_of(options_.steps);
  }

  void review(FitState& state) override {
    if (!state.at_rest || state.is_ending()) return;
    const bool is_due = (state.asked & flag::save) != 0 || needs_rest_after(state.step);
    state.asked &= ~flag::save;
    if (is_due || (keeps_best_ && state.is_at_best())) save(state, !is_due);
  }

  void on_finish(FitState& state) override {
    if (state.step.number > 0 && (options_.enabled || !state.is_finished())) save(state, false);
    writer_.wait();
  }

 private:
  void save(const FitState& state, bool may_lapse) {
    saved_at_ = Clock::now();
    writer_.save({.step = state.step.number,
                  .spared = state.result.best.value_or(Best{}).step,
                  .notes =
                      [folder = folder_, saved = save_state(state)] {
                        Json notes = folder->prepare_to_save();
                        notes["state"] = saved;
                        return notes;
                      },
                  .may_lapse = may_lapse});
  }

  const CheckpointOptions& options_;
  bool keeps_best_;
  RunFolder* folder_;
  Clock::time_point saved_at_ = Clock::now();
  CheckpointWriter writer_;
};

}  // namespace

std::unique_ptr<FitObserver> save_checkpoints(Trainer& trainer, const FitOptions& options,
                                              RunFolder* folder) {
  return std::make_unique<Checkpointer>(trainer, options, folder);
}

}  // namespace lockstep
