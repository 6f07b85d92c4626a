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
#include "step/executor.hpp"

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
  /// What it is given must outlive it.
  CudaGraphCache(Communicator& communicator, DeviceCollectives& collectives,
                 const Workspace& workspace, const BatchUploader& uploader)
      : communicator_(communicator),
        collectives_(collectives),
        workspace_(workspace),
        uploader_(uploader) {}

  /// Has the work of a step on that many examples run on the stream. All ranks call it together.
  void run(std::int64_t examples, Stream& stream, const std::function<void()>& enqueue);
  /// How often a captured graph has been launched.
  std::int64_t replays() const { return replays_; }

 private:
  struct Entry {
    /// Numbers the captures, alike on all ranks. It is -1 until the step has run, and then 0.
    std::int64_t capture = -1;
    std::unique_ptr<CapturedGraph> graph;
  };

  /// A graph holds the addresses of the workspace and the batch, so it goes when they move.
  Entry& entry_for(std::int64_t examples);

  Communicator& communicator_;
  DeviceCollectives& collectives_;
  const Workspace& workspace_;
  const BatchUploader& uploader_;
  std::int64_t generation_ = 0;
  const std::byte* input_ = nullptr;
  std::map<std::int64_t, Entry> entries_;
  std::int64_t captures_ = 0;
  std::int64_t replays_ = 0;
};

}  // namespace lockstep
