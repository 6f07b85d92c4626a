// Training stands still only while the state is copied. A thread of rank 0 writes the copy, and at
// most one copy exists at a time.
#include <chrono>
#include <future>
#include <utility>

#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "train/checkpoints/patience.hpp"
#include "train/fit/observers.hpp"
#include "train/fit/run_folder.hpp"
#include "train/fit/saved_state.hpp"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

class Checkpointer final : public FitObserver {
 public:
  Checkpointer(Trainer& trainer, const CheckpointOptions& options, RunFolder* folder)
      : trainer_(trainer), options_(options), folder_(folder) {}

  /// Rank 0's clock decides. A failure of the writer ends the job here, within a step.
  std::uint16_t before_step() override {
    if (folder_ == nullptr) return 0;
    if (writer_.valid() && writer_.wait_for(Clock::duration::zero()) == std::future_status::ready) {
      writer_.get();
    }
    folder_->lock().check();
    const bool by_clock = options_.enabled && options_.steps == 0;
    const auto waited = std::chrono::floor<std::chrono::milliseconds>(Clock::now() - saved_at_);
    return by_clock && !writer_.valid() && waited >= options_.interval ? flag::save : 0;
  }

  bool needs_rest_after(const FitStep& step) const override {
    return options_.enabled && options_.steps > 0 && step.is_multiple_of(options_.steps);
  }

  void review(FitState& state) override {
    if (!state.at_rest || state.is_ending()) return;
    const bool is_best = state.result.best && state.result.best->step == state.step.number;
    const bool is_asked = (state.asked & flag::save) != 0;
    state.asked &= ~flag::save;
    if (is_asked || needs_rest_after(state.step) || (is_best && options_.enabled)) save(state);
  }

  void on_finish(FitState& state) override {
    if (state.step.number > 0 && (options_.enabled || !state.is_finished())) save(state);
    await_rank_0(trainer_.strategy().communicator(), writer_);
  }

 private:
  void save(const FitState& state) {
    await_rank_0(trainer_.strategy().communicator(), writer_);
    saved_at_ = Clock::now();
    TensorMap tensors = trainer_.state();
    if (folder_ == nullptr) return;
    const std::int64_t best = state.result.best ? state.result.best->step : 0;
    writer_ = std::async(std::launch::async, &Checkpointer::write, this, state.step.number,
                         std::move(tensors), save_state(state), best);
  }

  void write(std::int64_t step, TensorMap tensors, const Json& state, std::int64_t best) const {
    CheckpointStore& store = folder_->checkpoints();
    try {
      Json notes = folder_->prepare_to_save();
      notes["state"] = state;
      store.save(step, std::move(tensors), notes);
      store.prune(options_.keep, best);
    } catch (const std::runtime_error& error) {
      // In mid-run this is no fault of the options, whatever was thrown.
      fail("saving step {} failed: {}\n{}Mend that, and launch the same command to go on.", step,
           error.what(),
           store.newest() > 0 ? fmt::format("The checkpoint of step {} is whole. ", store.newest())
                              : "");
    }
  }

  Trainer& trainer_;
  const CheckpointOptions& options_;
  RunFolder* folder_;
  Clock::time_point saved_at_ = Clock::now();
  /// Its destructor waits, so a job that fails elsewhere still completes this checkpoint.
  std::future<void> writer_;
};

}  // namespace

std::unique_ptr<FitObserver> save_checkpoints(Trainer& trainer, const FitOptions& options,
                                              RunFolder* folder) {
  return std::make_unique<Checkpointer>(trainer, options.checkpoints, folder);
}

}  // namespace lockstep
