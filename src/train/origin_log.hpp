// A NaN on one rank is on all after the next sum. So a rank notes one number about whatever it
// hands to a sum, in order. The ranks whose notes are the first not to be finite had it first.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include <lockstep/collectives/communicator.hpp>

#include "device/bound_kernel.hpp"
#include "train/buckets.hpp"

namespace lockstep {

class OriginLog {
 public:
  /// For a step that sums the buckets of `gradient`, and `sums` other things.
  OriginLog(Device& device, float* gradient, std::span<const Bucket> buckets, std::int64_t sums);

  void begin_step() { noted_ = 0; }
  void note_bucket(std::size_t bucket, Stream& stream);
  /// One channel of batch norm's sums will do, since a layer's channels all read the same input.
  void note(const double* value, Stream& stream);

  /// In device memory.
  const Buffer& notes() const { return notes_; }

 private:
  Buffer notes_;
  Buffer norm_;
  std::vector<BoundKernel> norms_;
  std::size_t noted_ = 0;
};

/// From a copy of each rank's notes. All ranks call it together, but for one that is alone and has
/// none.
std::vector<int> find_origins(Communicator& communicator, std::span<const double> notes);

}  // namespace lockstep
