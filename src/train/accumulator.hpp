#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "collectives/device_sums.hpp"
#include "train/buckets.hpp"

namespace lockstep {

/// Adds up a rank's micro-batches, bucket by bucket. Each run of a plan overwrites the gradient.
class Accumulator {
 public:
  virtual ~Accumulator() = default;
  /// In device memory, laid out like the variables.
  virtual float* gradient() const = 0;

  /// Takes a bucket of a micro-batch that is not the last.
  virtual void keep(std::size_t bucket, bool first, Stream& stream) = 0;
  /// Takes a bucket of the last, and returns what the ranks are to add up.
  virtual Elements release(std::size_t bucket, bool first, Stream& stream) = 0;
  /// Once they have: leaves the result in the gradient.
  virtual void settle(Stream& /*stream*/) {}
};

/// Adds in f32, and in place. A second arena is made once a step has several micro-batches.
std::unique_ptr<Accumulator> make_float_accumulator(DeviceSums& sums, Device& device,
                                                    std::span<const Bucket> buckets);

}  // namespace lockstep
