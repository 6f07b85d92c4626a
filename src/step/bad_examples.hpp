#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <lockstep/core/error.hpp>
#include <lockstep/data/batch.hpp>
#include <lockstep/data/source.hpp>
#include <lockstep/train/trainer.hpp>

#include "runtime/context.hpp"

namespace lockstep {

/// The distinct bad examples that a run has met, which are the same on all ranks. Rank 0 reports
/// the first ones. The training set's loader must have `skip_bad` on, even where the limit is 0.
class BadExamples {
 public:
  /// Messages by key. The key is a training example's id, or -1 less a validation example's.
  using Messages = std::map<std::int64_t, std::string>;

  /// Tolerates `limit` of them, which messages call `option`. `left_out` has the keys of those that
  /// finished steps and evaluations have left out so far. It grows, and must outlive this. Throws
  /// InputError if they are too many.
  BadExamples(Context& context, std::int64_t limit, std::vector<std::int64_t>& left_out,
              const char* option = "FitOptions::skip_bad");

  /// This rank alone, before a step starts. Returns the new bad examples that the batch lacks, and
  /// sets `request::bad_example` for them. Once it knows that the limit is passed, it vetoes.
  Messages before_step(const data::Batch& batch, StepOptions& options);
  /// All ranks, after each step, with what `before_step` returned. Once the limit is passed, it
  /// returns the error for all ranks to throw, after they have saved the last step without a veto.
  [[nodiscard]] std::optional<InputError> after_step(const StepResult& result, const Messages& own);

  /// The validation set, but with its bad examples left out and kept for `after_evaluation`.
  data::Dataset watch(data::Dataset validation);
  /// All ranks, after an evaluation of what `watch` gave. Returns what `after_step` does.
  [[nodiscard]] std::optional<InputError> after_evaluation();

 private:
  struct Findings;
  class Watched;

  Messages exchange(const Messages& own) const;
  void report(std::int64_t count, const std::string& message) const;
  void record(const Messages& faults, bool were_left_out);

  Context& context_;
  std::int64_t limit_;
  const char* option_;
  std::vector<std::int64_t>& left_out_;
  /// The same keys, for look-up.
  std::set<std::int64_t> known_;
  /// The further keys that this rank has found in steps that are still in flight.
  std::set<std::int64_t> unreported_;
  /// What this rank's loader found in an evaluation.
  std::shared_ptr<Findings> findings_;
  std::optional<InputError> error_;
};

}  // namespace lockstep
