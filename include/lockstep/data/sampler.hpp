#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/core/range.hpp>
#include <lockstep/data/source.hpp>

namespace lockstep::data {

class Sharding;

struct SamplerOptions {
  /// The global batch size, over all ranks.
  std::int64_t batch_size = 1;
  bool shuffle = true;
  std::uint64_t seed = 0;
  int ranks = 1;
  /// Where parts have `readers`, ShardBy::example means ShardBy::host.
  ShardBy shard_by = ShardBy::example;
  /// With ShardBy::example, a batch is cut among the ranks at multiples of `grain`, and in
  /// proportion to `weights`, or evenly without any. Neither changes which examples a step has.
  std::int64_t grain = 1;
  std::vector<std::int64_t> weights;
};

/// How far a run has read. It is the same on all ranks, and holds for any rank count and batch
/// size. Once it comes from a sampler, neither advancing it nor assigning to it allocates.
class LOCKSTEP_API Position {
 public:
  /// How many epochs are complete.
  std::int64_t epoch() const { return epoch_; }
  /// For a checkpoint: the epoch, then the examples used of it, in all or by part.
  std::vector<std::int64_t> numbers() const;

  bool operator==(const Position& other) const {
    return epoch_ == other.epoch_ && used_ == other.used_;
  }

 private:
  friend class Sampler;

  std::int64_t epoch_ = 0;
  std::vector<std::int64_t> used_;
  /// Scratch space for the sampler, which is no part of the value.
  std::vector<std::int64_t> scratch_;
};

/// One step, over all ranks.
struct GlobalBatch {
  /// Counts from 0.
  std::int64_t epoch = 0;
  /// At least one. It is below the batch size at an epoch's end, or once a rank has run out.
  std::int64_t examples = 0;
  bool ends_epoch = false;

  bool operator==(const GlobalBatch&) const = default;
};

/// Says which rank reads which example in each step. It is a function of its arguments alone, so
/// ranks agree without communicating. Copies are cheap, and threads may share one.
class LOCKSTEP_API Sampler {
 public:
  /// An endless source is never shuffled, and always sharded by example.
  Sampler(const Source& source, const SamplerOptions& options);
  /// For examples that all ranks can read, such as the rows of a program's own tensors.
  Sampler(std::int64_t examples, const SamplerOptions& options);

  /// The options, with the `shard_by` that is in effect.
  const SamplerOptions& options() const { return options_; }
  std::int64_t examples() const { return examples_; }
  /// It is Source::endless for an endless source.
  std::int64_t steps_per_epoch() const;
  /// How many steps lead from a position to where `epochs` epochs are complete; 0 if they are.
  std::int64_t steps_until(const Position& position, std::int64_t epochs) const;
  /// The most examples that any rank gets in one step.
  std::int64_t largest_share() const;
  /// Lines for the user, such as that the training depends on the rank count.
  std::vector<std::string> notes() const;

  Position start() const;
  /// Restores `Position::numbers`. Throws InputError unless they fit these examples and sharding.
  Position position_from(std::span<const std::int64_t> numbers) const;

  /// Moves a position on by one step, and describes that step.
  GlobalBatch advance(Position& position) const;
  /// The same, and sets `ids` to one rank's examples of that step.
  GlobalBatch advance(Position& position, int rank, std::vector<std::int64_t>& ids) const;
  /// One rank's examples of the step that starts at a position.
  std::vector<std::int64_t> ids(Position position, int rank) const;
  /// With ShardBy::file, the window of ids within which this one is shuffled. Otherwise empty.
  Range window_of(std::int64_t id) const;

 private:
  Sampler(std::int64_t examples, const std::vector<Part>& parts, const SamplerOptions& options);
  GlobalBatch step(Position& position, int rank, std::vector<std::int64_t>* ids) const;
  void prepare(Position& position) const;

  std::int64_t examples_;
  SamplerOptions options_;
  std::shared_ptr<const Sharding> sharding_;
};

}  // namespace lockstep::data
