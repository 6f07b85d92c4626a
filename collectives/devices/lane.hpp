// A *lane* carries sums of device memory over the job's transport, first come, first served. The
// host drives it: a stream cannot wait for a message, so the host polls events and messages in
// turn.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <vector>

#include "collectives/engine.hpp"
#include "device/device.hpp"

namespace lockstep::collectives {

class Lane {
 public:
  virtual ~Lane() = default;
  /// Queues a sum, which may begin once the stream's work so far is done.
  virtual void push(Elements elements, Stream& stream) = 0;
  /// Does what can be done without waiting, and says whether that was anything.
  virtual bool advance() = 0;
  /// Whether the queued sums need no more of the host.
  virtual bool idle() const = 0;
  /// The oldest collective that is under way. Without one, only the device holds the lane up.
  virtual const Call* under_way() const = 0;
  /// Once it is idle: makes later work on the stream see the sums, and empties the queue.
  virtual void join(Stream& stream) = 0;
  /// Blocks until its own streams have ended, which takes no other rank.
  virtual void drain() noexcept = 0;
};

/// For a transport that reads only the host's memory. It pins `depth` chunks.
std::unique_ptr<Lane> make_staged_lane(Engine& engine, Device& device, std::int64_t chunk_bytes,
                                       std::size_t depth,
                                       Compression compression = Compression::none);
/// For a transport that reads the device's memory.
std::unique_ptr<Lane> make_direct_lane(Engine& engine, Device& device, std::int64_t segment_bytes);

/// The sums of a lane since it was last joined. It keeps its events from one step to the next.
class SumQueue {
 public:
  struct Sum {
    Elements elements{nullptr, 0, DType::f32};
    /// The number of its first collective.
    std::uint64_t sequence = 0;
    /// After this the elements are the lane's.
    std::unique_ptr<Event> ready;
  };

  explicit SumQueue(Device& device) : device_(device) {}

  void push(Elements elements, std::uint64_t sequence, Stream& stream) {
    if (end_ == sums_.size()) sums_.push_back({.ready = device_.make_event()});
    Sum& sum = sums_[end_++];
    sum.elements = elements;
    sum.sequence = sequence;
    stream.record(*sum.ready);
  }
  bool empty() const { return begin_ == end_; }
  Sum& front() { return sums_[begin_]; }
  void pop() { ++begin_; }
  void clear() { begin_ = end_ = 0; }

 private:
  Device& device_;
  std::vector<Sum> sums_;
  std::size_t begin_ = 0;
  std::size_t end_ = 0;
};

/// For a rank that is ending: a device that has failed runs nothing more, which does as well.
inline void synchronize_or_give_up(Stream& stream) noexcept {
  try {
    stream.synchronize();
  } catch (const std::exception&) {
    return;
  }
}

}  // namespace lockstep::collectives
