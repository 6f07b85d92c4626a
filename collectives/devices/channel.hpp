// A *channel* runs all-reduces of device memory over the job's transport, first in, first out. The
// host drives it: a stream cannot wait for a message, so the host polls events and messages.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "collectives/engine.hpp"
#include "device/device.hpp"

namespace lockstep::collectives {

class Channel {
 public:
  virtual ~Channel() = default;
  /// Queues an all-reduce, which may begin once the stream's work so far is done.
  virtual void push(Elements elements, Stream& stream) = 0;
  /// Does what can be done without waiting, and says whether that was anything.
  virtual bool advance() = 0;
  /// Whether the host has done its part of every queued all-reduce.
  virtual bool idle() const = 0;
  /// The oldest collective that is under way, or null if the channel waits only for the device.
  virtual const Call* under_way() const = 0;
  /// Makes the stream's later work wait for the results, and empties the queue. It must be idle.
  virtual void join(Stream& stream) = 0;
  /// Blocks until the channel's own streams have ended, which needs no other rank.
  virtual void drain() noexcept = 0;
};

/// A channel for a transport that reads only host memory. It pins `depth` chunks.
std::unique_ptr<Channel> make_staged_channel(Engine& engine, Device& device,
                                             std::int64_t chunk_bytes, std::size_t depth,
                                             Compression compression = Compression::none);
/// A channel for a transport that reads and writes the device's memory.
std::unique_ptr<Channel> make_direct_channel(Engine& engine, Device& device,
                                             std::int64_t segment_bytes);

/// The all-reduces of a channel since its last `join`. The events are reused in every step.
class AllReduceQueue {
 public:
  struct Entry {
    Elements elements{nullptr, 0, DType::f32};
    /// The sequence number of its first chunk's collective.
    std::uint64_t sequence = 0;
    /// Marks the end of the kernels that write the elements.
    std::unique_ptr<Event> ready;
  };

  explicit AllReduceQueue(Device& device) : device_(device) {}

  void push(Elements elements, std::uint64_t sequence, Stream& stream) {
    if (end_ == entries_.size()) entries_.push_back({.ready = device_.make_event()});
    Entry& entry = entries_[end_++];
    entry.elements = elements;
    entry.sequence = sequence;
    stream.record(*entry.ready);
  }
  bool empty() const { return begin_ == end_; }
  Entry& front() { return entries_[begin_]; }
  void pop() { ++begin_; }
  void clear() { begin_ = end_ = 0; }

 private:
  Device& device_;
  std::vector<Entry> entries_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

}  // namespace lockstep::collectives
