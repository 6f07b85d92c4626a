// Times a job's steps, and in the end reports their speed, where their time went, the trace and the
// profile of operations. All ranks make each call together.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>

#include "profile/advice.hpp"
#include "profile/breakdown.hpp"
#include "profile/operations.hpp"
#include "profile/trace.hpp"
#include "runtime/context.hpp"

namespace lockstep {

/// Times a pause between two steps for as long as it lives.
class ScopedTimer {
 public:
  ScopedTimer(Timeline& timeline, Phase phase, std::int64_t& total)
      : timeline_(timeline), phase_(phase), total_(total) {}
  ~ScopedTimer();
  ScopedTimer(const ScopedTimer&) = delete;
  ScopedTimer& operator=(const ScopedTimer&) = delete;

 private:
  Timeline& timeline_;
  Phase phase_;
  std::int64_t& total_;
  std::int64_t begin_ = Timeline::now();
};

class RunProfiler {
 public:
  RunProfiler(Context& context, bool trace, bool profile, bool ranks_meet);

  /// Neither of these allocates, and their memory does not grow with the run.
  void begin_step();
  /// Counts a step, or a round of `steps` that ends with step `number`.
  void end_step(std::int64_t number, std::int64_t steps, std::int64_t examples,
                std::int64_t own_examples);
  ScopedTimer time_evaluation() { return {context_.timeline, Phase::evaluation, all_.evaluation}; }
  ScopedTimer time_checkpoint() { return {context_.timeline, Phase::checkpoint, all_.checkpoints}; }

  /// Comes after the last step. It returns nothing if there was none.
  std::optional<Speed> finish();
  /// These two come after `finish`. The `folder` is the run's, and may be empty without a trace.
  void save_trace(const std::filesystem::path& folder);
  /// Prints the profile and the closing report. It fills in the `job`'s times itself.
  void report(JobTraits job, const std::filesystem::path& folder);

 private:
  /// In nanoseconds.
  struct Pauses {
    std::int64_t evaluation = 0;
    std::int64_t checkpoints = 0;
  };

  void report_operations(const std::filesystem::path& folder);
  void save(const std::function<std::string()>& write);

  Context& context_;
  StepProfiler steps_;
  std::optional<Tracer> tracer_;
  std::optional<OperationProfiler> operations_;
  std::optional<TimeBreakdown> breakdown_;

  std::int64_t start_ = Timeline::now();
  std::int64_t duration_ = 0;
  Pauses all_;
  /// No option makes the pauses after the last step rarer, so advice counts only the others.
  Pauses between_steps_;
  std::int64_t count_ = 0;
  std::int64_t examples_ = 0;
  double seconds_ = 0;
  Median step_seconds_;
};

}  // namespace lockstep
