#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>

#include <lockstep/data/loader.hpp>
#include <lockstep/train/results.hpp>
#include <lockstep/train/strategy.hpp>

#include "device/staged.hpp"
#include "train/executor.hpp"
#include "train/gpu_check.hpp"
#include "train/policy.hpp"
#include "train/step_record.hpp"
#include "train/variables.hpp"

namespace lockstep {

/// Waits for a stream whose kernels and memory are about to go.
void drain(Stream& stream) noexcept;

/// One rank's copy of a model on its device, and what all its programs share.
class Replica {
 public:
  /// The variables are laid out for `layout`, and start as zeros. The programs must outlive it.
  Replica(Strategy& strategy, const Program& layout, const Program& evaluation, std::uint64_t seed,
          std::int64_t micro_batch, const StepPolicy& policy = {});

  ~Replica() { drain(*stream_); }
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;

  Strategy& strategy() const { return strategy_; }
  Stream& stream() const { return *stream_; }
  const Staged<StepSettings>& settings() const { return settings_; }
  Variables& variables() { return variables_; }
  StepRecord& record() { return record_; }
  Workspace& workspace() { return workspace_; }

  /// Where the program's variables, settings and tallies lie.
  FixedAddresses pins_of(const Program& program) const;

  /// How many examples to compute at once, of a share of `examples`.
  std::int64_t micro_batch_of(std::int64_t examples) const {
    return micro_batch_ > 0 ? std::min(micro_batch_, examples) : examples;
  }
  /// Calls `body(Range)` for each micro-batch. With no example, there is one that is empty.
  template <class Body>
  void for_micro_batches(const data::Batch& batch, const Body& body) const {
    const std::int64_t examples = std::ssize(batch.ids);
    Range part;
    do {
      part = {part.end, part.end + micro_batch_of(examples - part.end)};
      body(part);
    } while (part.end < examples);
  }

  // All ranks call these two together.

  /// A loader for one pass in order, after checking that the data fits the program.
  data::Loader read_once(const Program& program, const data::Dataset& dataset,
                         std::int64_t batch_size) const;
  Evaluation evaluate(const data::Dataset& dataset, std::int64_t batch_size);

 private:
  Strategy& strategy_;
  const Program& evaluation_;
  std::int64_t micro_batch_;
  bool exact_;
  std::unique_ptr<Stream> stream_;
  Staged<StepSettings> settings_;
  Variables variables_;
  StepRecord record_;
  Workspace workspace_;
  Executor evaluator_;
  GpuCheck gpu_check_{evaluation_, *this};
};

}  // namespace lockstep
