// When a rank is lost, a survivor saves the last finished step.
//
// The save runs on a thread of the watchdog, since the rank's own may be anywhere in the next step,
// or stuck in a collective. The loop therefore *offers* the run's state after each step. Only an
// update changes the weights and the optimizer's state, and it first raises the count of updates.
// So if that count is the offered one after the copy, the copy is whole: no step is half applied.
//
// Any rank may save, as long as the folder's lock names its job. If a cut link leaves two halves,
// both may. Each has a true step of the same training, so it does not matter which comes first.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/run_state.hpp"
#include "checkpoint/store.hpp"
#include "step/train_step.hpp"

namespace lockstep {

/// Each call concerns this rank alone. None but `save` allocates in a steady step.
class Rescue {
 public:
  struct Target {
    /// The run's folder, and the start of its lock file.
    std::filesystem::path folder;
    std::string lock;
    /// The members that each manifest starts with, as JSON.
    std::string identity;
    /// Whether the run needs a checkpoint of its best evaluation.
    bool keeps_best = false;
  };

  /// Whether one rank holds all that a checkpoint needs.
  static bool is_possible(const TrainStep& step);

  /// While it exists, the watchdog calls `save` when a rank is lost. The replica must be idle, and
  /// hold the weights of `state`.
  Rescue(TrainStep& step, const RunState& state, Target target);
  ~Rescue();
  Rescue(const Rescue&) = delete;
  Rescue& operator=(const Rescue&) = delete;

  /// The state after a step. If `postponed`, its evaluation, callbacks and log line are still due.
  void offer(const RunState& state, bool postponed);
  /// A GPU may apply the one step in flight while its host is stuck in starting the next. This says
  /// which step that is, and where the input stands after it.
  void offer_in_flight(const StepInfo& step, const data::Position& after);
  /// Offers nothing for now, since something else than an update may change the weights.
  void withdraw();
  /// Keeps a line of metrics.jsonl, since rank 0's host may take the latest ones with it.
  void log(std::string_view line);

  /// Any thread. Returns a sentence on what became of the last step, or nothing if there was none.
  std::string save();

 private:
  /// Returns nothing if an update came between, so that another try may succeed.
  std::optional<std::string> try_to_save();
  std::optional<RunState> state_on_device();
  std::int64_t updates_after(const RunState& state) const;
  std::string write(const Staging& staging, const RunState& state, TensorMap tensors) const;

  TrainStep& step_;
  const Target target_;
  const CheckpointStore store_;
  /// The replica's own stream may be stuck behind an all-reduce.
  const std::unique_ptr<Stream> stream_;
  /// How many updates the replica had taken before this run's first step.
  std::int64_t earlier_updates_ = 0;

  std::mutex mutex_;
  bool is_offered_ = false;
  RunState offered_;
  std::chrono::system_clock::time_point offered_at_;
  std::optional<std::int64_t> ticket_in_flight_;
  StepInfo in_flight_;
  data::Position after_in_flight_;
  std::string log_tail_;
};

}  // namespace lockstep
