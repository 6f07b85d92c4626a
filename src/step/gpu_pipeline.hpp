// What keeps a GPU busy while the host prepares the next step. On a CPU, both parts do nothing.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/data/batch.hpp>

#include "collectives/device_collectives.hpp"
#include "device/device.hpp"

namespace lockstep {

/// Brings each batch to an asynchronous device while the step before it still runs:
///
///   host ──copy stream──► landing ──compute stream──► resident ──► the step
///
/// The second copy stays within the device, and is quick. It frees the landing buffer for the next
/// batch, and gives a captured step one fixed address to read.
class BatchUploader {
 public:
  /// Both must outlive it.
  BatchUploader(Device& device, DeviceCollectives& collectives);
  ~BatchUploader();
  BatchUploader(const BatchUploader&) = delete;
  BatchUploader& operator=(const BatchUploader&) = delete;

  /// The batch as later work on `compute` finds it. Its pointers are the device's.
  const data::Batch& upload(const data::Batch& batch, Stream& compute);
  /// Returns once the host may change the batch last uploaded.
  void wait();
  /// Where the batches lie. It moves when one is larger than all before.
  const std::byte* data() const { return resident_.data(); }

 private:
  void reserve(std::size_t bytes, Stream& compute);

  Device& device_;
  DeviceCollectives& collectives_;
  std::unique_ptr<Stream> copies_;
  std::unique_ptr<Event> landed_;
  std::unique_ptr<Event> vacated_;
  Buffer landing_;
  Buffer resident_;
  data::Batch uploaded_;
};

/// Runs a step from a CUDA graph once it has been seen. A step of a new size first runs as it is,
/// which compiles and allocates; the second time it is captured; from then on it is replayed.
///
/// NCCL requires that all ranks capture together, and replay what they captured together. But a
/// rank knows only its own share of a batch, so the hosts agree first. They are a step ahead of
/// their devices, which do not wait for this.
class CudaGraphCache {
 public:
  /// All that a graph depends on.
  struct Key {
    std::int64_t examples = 0;
    std::int64_t workspace = 0;
    const void* input = nullptr;
  };

  explicit CudaGraphCache(Communicator& communicator) : communicator_(communicator) {}

  /// Has `enqueue`'s work run on the stream. All ranks call it together.
  void run(const Key& key, Stream& stream, const std::function<void()>& enqueue);
  void clear() { entries_.clear(); }

 private:
  struct Entry {
    /// Numbers the captures, alike on all ranks. 0 before the first.
    std::int64_t capture = 0;
    std::unique_ptr<CapturedGraph> graph;
  };

  Communicator& communicator_;
  Key last_;
  std::map<std::int64_t, Entry> entries_;
  std::int64_t captures_ = 0;
};

}  // namespace lockstep
