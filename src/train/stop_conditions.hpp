// A rank that learns of a reason to stop sends a request with its next step, so that all ranks find
// it in that step's result. Around an evaluation, which may be long, they also ask one another.
#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <string_view>

#include <lockstep/train/fit.hpp>
#include <lockstep/train/stopping.hpp>

#include "checkpoint/run_folder.hpp"
#include "checkpoint/run_state.hpp"
#include "runtime/context.hpp"

namespace lockstep {

/// Why the loop stops. It is the same on all ranks.
struct Stop {
  Ending ending = Ending::finished;
  /// It says more than `ending`, such as "received SIGUSR1".
  std::string cause;
  /// Whether it cannot wait for an evaluation.
  bool is_urgent = false;
  /// Whether a signal, a person or SLURM asked for it, so that the process should end too.
  bool is_from_outside = false;
  /// What all ranks throw, once the run is saved.
  std::exception_ptr error;
  /// Why the run has not learnt, if that is the error.
  std::string failure;

  template <class Exception>
  static Stop for_error(const Exception& error, std::string cause) {
    return {.cause = std::move(cause), .is_urgent = true, .error = std::make_exception_ptr(error)};
  }
  static Stop for_failure(const std::string& failure, const std::string& remedy);

  /// Whether the run is complete, as opposed to failed or to be resumed.
  bool finishes_run() const { return !error && !FitResult{.ending = ending}.stopped(); }
};

using MaybeStop = std::optional<Stop>;

inline MaybeStop first_of(const MaybeStop& earlier, const MaybeStop& later) {
  return earlier ? earlier : later;
}

/// Ends the job at one step on all ranks, when any of them is asked to or time is up.
class StopConditions {
 public:
  /// All ranks construct it together. Only rank 0 has a `folder`.
  StopConditions(Context& context, const FitOptions& options, const RunFolder* folder);

  /// This rank alone: the requests to send with its next step.
  std::uint16_t requests() const;
  /// All ranks, with no step in flight. `received` has the requests that came with the steps.
  MaybeStop decide(const StepInfo& step, std::uint16_t received, bool before_evaluation) const;
  /// All ranks: asks each for its requests now.
  MaybeStop poll() const;

 private:
  using Clock = std::chrono::steady_clock;

  std::uint16_t gather_requests() const;

  Communicator& communicator_;
  std::int64_t stop_at_step_;
  const RunFolder* folder_;
  HeldSignals signals_;
  Clock::time_point max_time_ = Clock::time_point::max();
  /// Only rank 0 knows SLURM's limit.
  Clock::time_point time_limit_ = Clock::time_point::max();
};

/// Reads a time as squeue prints it: "[[DAYS-]HH:]MM:SS". Nothing for "UNLIMITED" and the like.
std::optional<std::chrono::seconds> parse_slurm_time(std::string_view text);

}  // namespace lockstep
