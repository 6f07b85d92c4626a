// The seam between a Sampler and the two ways to shard an epoch: by example, and by file or host.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <lockstep/data/sampler.hpp>

namespace lockstep::data {

/// The arguments of one step of a Sharding.
struct Draw {
  std::int64_t epoch = 0;
  /// By stream, how many of its examples the epoch has used.
  std::span<std::int64_t> used;
  /// Scratch space, with one number for each rank.
  std::span<std::int64_t> scratch;
  /// If this is not null, the ids of the examples of `rank` are appended to it.
  std::vector<std::int64_t>* ids = nullptr;
  int rank = 0;
};

/// A way to divide an epoch among steps and ranks. It sees the examples as streams, each in an
/// order that depends only on seed and epoch, so that a count per stream tells what was used.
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

/// The sharding for ShardBy::file and ShardBy::host, with a stream for each part.
std::shared_ptr<const Sharding> shard_by_part(const std::vector<Part>& parts,
                                              const SamplerOptions& options);

}  // namespace lockstep::data
