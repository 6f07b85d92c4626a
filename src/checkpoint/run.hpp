// A run as all ranks see it: where it stands, how it resumes, and when it saves. Only rank 0
// touches the folder, until a rank is lost. A run without one starts from step 0, and saves
// nothing.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include <lockstep/data/sampler.hpp>
#include <lockstep/train/fit.hpp>

#include "checkpoint/failures.hpp"
#include "checkpoint/rescue.hpp"
#include "checkpoint/run_folder.hpp"
#include "checkpoint/run_state.hpp"
#include "checkpoint/writer.hpp"
#include "runtime/settings.hpp"
#include "step/train_step.hpp"

namespace lockstep {

/// All ranks make each call together, unless it is const or says otherwise.
class Run {
 public:
  /// Locks and reads the folder, and changes nothing in it. Throws InputError if it holds another
  /// run. A new run draws its shuffle and dropout from `first_epoch` on. The step and the options
  /// must outlive it.
  Run(TrainStep& step, const FitOptions& options, const SettingsTable& settings,
      const data::Sampler& sampler, std::int64_t first_epoch);
  ~Run();
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  RunState& state() { return state_; }
  /// Whether the folder held a run with nothing left to do.
  bool was_finished() const { return was_finished_; }
  /// The folder's path on all ranks, and the folder itself on rank 0. Either may be absent.
  const std::filesystem::path& path() const { return path_; }
  RunFolder* folder() const { return folder_.get(); }
  /// What failures have cost the run before this job. Only rank 0 knows, after `begin`.
  const Failures& failures() const { return failures_; }
  /// Null unless this rank could save alone. It lasts from `begin` to `save_last`.
  Rescue* rescue() { return rescue_ ? &*rescue_ : nullptr; }

  /// Gives the replica the weights and optimizer state of `state()`, if that is past step 0.
  void restore();
  /// Makes the folder ready for the next step, and leaves `files` in it.
  void begin(const RunFolder::Files& files);

  /// This rank alone, before each step: `request::save` if rank 0's clock calls for a checkpoint.
  /// A failed save or a lost lock throws here, and so ends the job within a step.
  std::uint16_t requests();
  /// This rank alone: adds a line to metrics.jsonl, and an event to TensorBoard's file.
  void log(std::string_view line, std::string_view event);
  /// Whether the options call for a checkpoint after that step.
  bool saves_after(const StepInfo& step) const;
  /// Whether anything calls for one now, given the requests that have come with the steps.
  bool checkpoint_is_due(std::uint16_t requests) const;
  /// Copies the state, and writes it in the background. `drain_time` is what it has cost to
  /// finish the steps that were in flight when the requests came.
  void save(std::uint16_t requests, std::chrono::duration<double> drain_time);
  /// Saves the job's last step, unless a finished run needs no checkpoint, and waits for the disk.
  void save_last(bool finished);

 private:
  class Contents;

  bool keeps_best() const;
  void start_saving(bool may_be_dropped);

  TrainStep& step_;
  Communicator& communicator_;
  const FitOptions& options_;
  std::filesystem::path path_;
  std::unique_ptr<RunFolder> folder_;
  /// What rank 0 has read from the folder.
  std::unique_ptr<Contents> contents_;
  RunState state_;
  bool was_finished_ = false;
  bool has_checkpoint_ = false;
  std::chrono::steady_clock::time_point saved_at_;
  std::int64_t state_bytes_ = 0;
  /// That of the last save that the clock has called for.
  std::chrono::duration<double> drain_time_{};
  Failures failures_;
  std::optional<CheckpointWriter> writer_;
  std::optional<Rescue> rescue_;
};

}  // namespace lockstep
