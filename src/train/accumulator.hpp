#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "collectives/device_collectives.hpp"
#include "train/buckets.hpp"

namespace lockstep {

/// Adds up a rank's micro-batches, bucket by bucket. Each run of a plan overwrites the gradient.
class Accumulator {
 public:
  virtual ~Accumulator() = default;
  /// In device memory, laid out like the variables.
  virtual float* gradient() const = 0;
  /// The memory that it takes in a step of one micro-batch, or of several.
  virtual std::size_t bytes(bool several) const = 0;

  /// Takes a bucket of a micro-batch that is not the last.
  virtual void keep(std::size_t bucket, bool first, Stream& stream) = 0;
  /// Takes a bucket of the last, and leaves the rank's sum there. Returns what ranks add up.
  virtual Elements release(std::size_t bucket, bool first, Stream& stream) = 0;
  /// Once they have: leaves the result in the gradient.
  virtual void settle(Stream& /*stream*/) {}
};

/// Adds in f32, and in place. A second arena is made once a step has several micro-batches.
std::unique_ptr<Accumulator> make_float_accumulator(DeviceCollectives& sums, Device& device,
                                                    std::span<const Bucket> buckets);

/// The most micro-batches of a step, over all ranks, whose sum is sure to be exact.
constexpr std::int64_t most_exact_micro_batches = 1024;
/// The largest element of a micro-batch's gradient that can be added exactly.
constexpr std::int64_t largest_exact_gradient = 131'072;

/// Adds in fixed point, so that the result does not depend on which rank had which micro-batch.
std::unique_ptr<Accumulator> make_exact_accumulator(DeviceCollectives& sums, Device& device,
                                                    std::span<const Bucket> buckets);

}  // namespace lockstep
