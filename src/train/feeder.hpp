// Brings each batch to an asynchronous device while the step before it still runs:
//
//   host ──copy stream──► landing ──compute stream──► resident ──► the step
//
// The second copy stays within the device, and is quick. It frees the landing buffer for the next
// batch, and gives a recorded step one fixed address to read.
#pragma once

#include <memory>

#include <lockstep/data/batch.hpp>

#include "collectives/device_collectives.hpp"
#include "device/device.hpp"

namespace lockstep {

class Feeder {
 public:
  /// Both must outlive it.
  Feeder(Device& device, DeviceCollectives& sums);
  ~Feeder();
  Feeder(const Feeder&) = delete;
  Feeder& operator=(const Feeder&) = delete;

  /// The batch as later work on `compute` finds it. Its pointers are the device's.
  const data::Batch& feed(const data::Batch& batch, Stream& compute);
  /// Returns once the host may change the batch last fed.
  void release_batch();
  /// Where the batches lie. It moves when one is larger than all before.
  const std::byte* data() const { return resident_.data(); }

 private:
  void reserve(std::size_t bytes, Stream& compute);

  Device& device_;
  DeviceCollectives& sums_;
  std::unique_ptr<Stream> copies_;
  std::unique_ptr<Event> landed_;
  std::unique_ptr<Event> vacated_;
  Buffer landing_;
  Buffer resident_;
  data::Batch fed_;
};

}  // namespace lockstep
