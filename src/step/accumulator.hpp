#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "collectives/device_collectives.hpp"
#include "step/parameters.hpp"

namespace lockstep {

/// Gradient accumulation: adds up a rank's micro-batches, bucket by bucket.
/// Each run of a plan overwrites the gradient.
class Accumulator {
 public:
  virtual ~Accumulator() = default;
  /// The gradient arena, in device memory and laid out like the parameters.
  virtual float* gradient() const = 0;
  /// The memory that it takes in a step of one micro-batch, or of several.
  virtual std::size_t bytes(bool several) const = 0;

  /// Adds a bucket of a micro-batch that is not the last.
  virtual void add(std::size_t bucket, bool first, Stream& stream) = 0;
  /// Adds a bucket of the last micro-batch, and returns the rank's sum for the all-reduce.
  virtual Elements add_last(std::size_t bucket, bool first, Stream& stream) = 0;
  /// Leaves the all-reduce's result in the gradient arena, if it is not there yet.
  virtual void after_all_reduce(Stream& /*stream*/) {}
};

/// Adds in f32, and in place. A second arena is made once a step has several micro-batches.
std::unique_ptr<Accumulator> make_float_accumulator(DeviceCollectives& collectives, Device& device,
                                                    std::span<const Bucket> buckets);

/// The most micro-batches of a step, over all ranks, whose sum is sure to be exact.
constexpr std::int64_t most_exact_micro_batches = 1024;
/// The largest element of a micro-batch's gradient that can be added exactly.
constexpr std::int64_t largest_exact_gradient = 131'072;

/// Adds in fixed point, so that the result does not depend on which rank had which micro-batch.
std::unique_ptr<Accumulator> make_exact_accumulator(DeviceCollectives& collectives, Device& device,
                                                    std::span<const Bucket> buckets);

}  // namespace lockstep
