#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/sampler.hpp>

namespace lockstep::data {

/// One step in the making.
struct Draw {
  std::int64_t epoch = 0;
  /// By stream, how many of its examples the epoch has used.
  std::span<std::int64_t> used;
  /// One number per rank.
  std::span<std::int64_t> scratch;
  /// If not null, gets the examples of `rank`.
  std::vector<std::int64_t>* ids = nullptr;
  int rank = 0;
};

/// A way to deal an epoch out to steps and ranks. It sees the examples as streams, each in an order
/// that depends on the seed and the epoch alone, so that a count per stream tells what was used.
class Sharding {
 public:
  virtual ~Sharding() = default;

  /// The size of each stream.
  virtual std::span<const std::int64_t> streams() const = 0;
  /// Takes a step's examples from an epoch that has some left, and returns their number.
  virtual std::int64_t draw(const Draw& draw) const = 0;
  /// How many more draws end the epoch.
  virtual std::int64_t steps_left(std::span<const std::int64_t> used) const = 0;
  /// These mean what Sampler's do.
  virtual std::int64_t largest_share() const = 0;
  virtual Range window_of(std::int64_t /*id*/) const { return {}; }
  virtual std::vector<std::string> notes() const { return {}; }
};

/// One stream of all examples. Ranks take slices of each batch.
std::shared_ptr<const Sharding> shard_by_example(std::int64_t examples,
                                                 const SamplerOptions& options);

/// A stream per part, for ShardBy::file and ShardBy::host.
std::shared_ptr<const Sharding> shard_by_part(const std::vector<Part>& parts,
                                              const SamplerOptions& options);

}  // namespace lockstep::data
