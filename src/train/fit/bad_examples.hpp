#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/error.hpp>
#include <lockstep/data/batch.hpp>
#include <lockstep/data/source.hpp>
#include <lockstep/train/trainer.hpp>

namespace lockstep {

struct FitState;

/// The distinct bad examples that a run has met, which are the same on all ranks. Rank 0 reports
/// the first ones. The training set's loader must have `skip_bad` on, even where the limit is 0.
class BadExamples {
 public:
  /// Tolerates `limit` of them. `flag` is its own bit of StepOptions::flags.
  BadExamples(const Strategy& strategy, std::int64_t limit, std::uint16_t flag = 0);

  /// This rank alone, before each step starts. Adds the flag if the batch lacks an example that is
  /// news, and the veto from when this rank knows that the limit is passed.
  void before_step(const data::Batch& batch, StepOptions& options);
  /// All ranks, after each step or round of `steps`, in order; the next one may be under way. Once
  /// the limit is passed, returns the error for all ranks to throw, after they have saved the last
  /// step without a veto.
  [[nodiscard]] std::optional<InputError> after_step(const StepResult& result,
                                                     std::int64_t steps = 1);

  /// The validation set, but with its bad examples left out and kept for `after_evaluation`.
  data::Dataset watch(data::Dataset validation);
  /// All ranks, after an evaluation of what `watch` gave. Returns what `after_step` does.
  [[nodiscard]] std::optional<InputError> after_evaluation();

  /// Those that were left out of finished steps and evaluations, in the order in which they were
  /// met.
  const std::vector<std::int64_t>& ids() const { return ids_; }
  /// Brings a run's state up to date with those, and with what one of the calls above returned.
  void record(const std::optional<InputError>& error, FitState& state) const;
  /// All ranks, with the same `ids`. Throws InputError if they are more than the limit.
  void restore(std::span<const std::int64_t> ids);

 private:
  /// Messages by key: a training example's id, or -1 less a validation example's.
  using Faults = std::map<std::int64_t, std::string>;
  struct Pending {
    std::int64_t step = 0;
    Faults faults;
  };
  struct Findings;
  class Watched;

  bool is_news(std::int64_t key) const;
  std::int64_t count_here() const;
  Faults exchange(const Faults& own) const;
  void report(std::int64_t count, const std::string& message) const;
  void admit(const Faults& faults, bool were_left_out);

  const Strategy& strategy_;
  std::int64_t limit_;
  std::uint16_t flag_;
  std::vector<std::int64_t> ids_;
  std::set<std::int64_t> known_;
  /// What this rank found in steps that have not finished.
  std::deque<Pending> pending_;
  std::int64_t started_ = 0;
  std::int64_t finished_ = 0;
  /// What this rank's loader found in an evaluation.
  std::shared_ptr<Findings> findings_;
  std::optional<InputError> error_;
};

}  // namespace lockstep
