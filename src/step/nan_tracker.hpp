// Finds the rank on which a NaN began. After the next all-reduce it is on all ranks. So each rank
// notes one number about everything that it hands to an all-reduce, in order, and the ranks whose
// notes are the first not to be finite had it first. That costs one read of the gradient.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

#include "device/bound_kernel.hpp"
#include "step/parameters.hpp"

namespace lockstep {

class NanTracker {
 public:
  /// For a step of `ranks` ranks that reduces the buckets of `gradient`, and `others` further
  /// arrays. A rank that steps alone notes nothing.
  NanTracker(Device& device, int ranks, float* gradient, std::span<const Bucket> buckets,
             std::int64_t others);

  void reset() { noted_ = 0; }
  void note_bucket(std::size_t bucket, Stream& stream);
  /// One channel of batch norm's sums will do, since a layer's channels all read the same input.
  void note(const double* value, Stream& stream);

  /// The size of the notes, which `download` copies to the host.
  std::size_t bytes() const { return notes_.bytes(); }
  void download(const Buffer& to, Stream& stream) const;
  /// The ranks where the NaN began, or none if only the sum overflowed. The step's ranks call it
  /// together, each with its downloaded notes.
  std::vector<int> find_origins(Communicator& communicator, const Buffer& downloaded) const;

 private:
  Buffer notes_;
  Buffer norm_;
  std::vector<BoundKernel> norms_;
  std::size_t noted_ = 0;
};

}  // namespace lockstep
