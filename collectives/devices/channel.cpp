#include "collectives/devices/channel.hpp"

#include <algorithm>
#include <utility>

#include "collectives/devices/streams.hpp"

namespace lockstep::collectives {
namespace {

// The staged channel cuts elements into *chunks*, and takes chunk n through pinned slot n % depth:
//
//   the stream `down`      the host            the stream `up`
//   device ──► slot        ring, in the slot   slot ──► device
//
// Several chunks are at different stages at once, beside the stream that computes. A chunk gets its
// sequence number when it is queued, so the devices' timing cannot change the order on any rank.
class StagedChannel final : public Channel {
 public:
  StagedChannel(Engine& engine, Device& device, std::int64_t chunk_bytes, std::size_t depth,
                Compression compression)
      : engine_(engine),
        compression_(compression),
        chunk_bytes_(chunk_bytes),
        queue_(device),
        down_(device.make_stream()),
        up_(device.make_stream()) {
    for (std::size_t i = 0; i < depth; ++i) {
      slots_.push_back(
          {std::make_shared<Staging>(device.allocate_staging(static_cast<std::size_t>(chunk_bytes)),
                                     engine.job()),
           device.make_event(), device.make_event()});
    }
  }

  ~StagedChannel() override {
    drain();
    for (std::size_t n = returned_; n < begun_; ++n) engine_.keep(slot(n).staging);
  }

  void push(Elements elements, Stream& stream) override {
    if (elements.count == 0) return;
    queue_.push(elements, engine_.reserve(ceil_div(elements.count, chunk_of(elements))), stream);
  }

  bool advance() override {
    const std::size_t before = fetched_ + begun_ + returned_;
    bool moved = false;
    while (begun_ < fetched_ && slot(begun_).copied_down->done()) begin(slot(begun_++));
    for (std::size_t n = returned_; n < begun_; ++n) moved |= slot(n).staging->runner.advance();
    while (returned_ < begun_ && slot(returned_).staging->runner.finished()) {
      copy_back(slot(returned_++));
    }
    while (!queue_.empty() && fetched_ < returned_ + slots_.size()) fetch(slot(fetched_++));
    return moved || fetched_ + begun_ + returned_ != before;
  }

  bool idle() const override { return queue_.empty() && returned_ == fetched_; }

  const Call* under_way() const override {
    return returned_ < begun_ ? &slot(returned_).staging->runner.call() : nullptr;
  }

  void join(Stream& stream) override {
    if (returned_ > 0) stream.wait(*slot(returned_ - 1).copied_up);
    // Every step then uses the same slots for the same chunks, so no slot has to grow again.
    fetched_ = begun_ = returned_ = 0;
    queue_.clear();
  }

  void drain() noexcept override {
    synchronize_or_give_up(*down_);
    synchronize_or_give_up(*up_);
  }

 private:
  /// All memory that messages in flight may touch. It outlives the channel if the rank fails.
  struct Staging {
    Staging(Buffer pinned, Job& job) : memory(std::move(pinned)), runner(job) {}
    Buffer memory;
    ScheduleRunner runner;
  };

  struct Slot {
    std::shared_ptr<Staging> staging;
    std::unique_ptr<Event> copied_down;
    std::unique_ptr<Event> copied_up;
    /// Where the chunk lies on the device.
    Elements chunk{nullptr, 0, DType::f32};
    std::uint64_t sequence = 0;
  };

  Slot& slot(std::size_t chunk) { return slots_[chunk % slots_.size()]; }
  const Slot& slot(std::size_t chunk) const { return slots_[chunk % slots_.size()]; }

  std::int64_t chunk_of(Elements elements) const {
    return chunk_bytes_ / static_cast<std::int64_t>(size_of(elements.dtype));
  }
  static std::size_t bytes_of(Elements elements) {
    return static_cast<std::size_t>(elements.count) * size_of(elements.dtype);
  }

  /// Takes a chunk off the oldest all-reduce, and starts its copy to the host.
  void fetch(Slot& to) {
    auto& [rest, sequence, ready] = queue_.front();
    to.chunk = {rest.data, std::min(rest.count, chunk_of(rest)), rest.dtype};
    to.sequence = sequence++;
    down_->wait(*ready);
    down_->wait(*to.copied_up);
    down_->copy(to.staging->memory.data(), to.chunk.data, bytes_of(to.chunk));
    down_->record(*to.copied_down);

    rest.data = static_cast<std::byte*>(rest.data) + bytes_of(to.chunk);
    rest.count -= to.chunk.count;
    if (rest.count == 0) queue_.pop();
  }

  void begin(const Slot& in) {
    engine_.begin_all_reduce(in.staging->runner, in.sequence,
                             {in.staging->memory.data(), in.chunk.count, in.chunk.dtype},
                             engine_.segment_bytes(), 1, compression_);
  }

  void copy_back(const Slot& from) {
    up_->copy(from.chunk.data, from.staging->memory.data(), bytes_of(from.chunk));
    up_->record(*from.copied_up);
  }

  Engine& engine_;
  Compression compression_;
  std::int64_t chunk_bytes_;
  AllReduceQueue queue_;
  std::vector<Slot> slots_;
  std::unique_ptr<Stream> down_;
  std::unique_ptr<Stream> up_;
  /// How many chunks since the last join have entered each of the three stages.
  std::size_t fetched_ = 0;
  std::size_t begun_ = 0;
  std::size_t returned_ = 0;
};

// The direct channel all-reduces in place, over a transport that reads and writes the device's
// memory (CUDA-aware MPI). It runs the host's ring, but the device adds. A transport knows nothing
// of streams, so it is given memory only after the host has seen the last kernel on it end.
class DirectChannel final : public Channel, private Adder {
 public:
  DirectChannel(Engine& engine, Device& device, std::int64_t segment_bytes)
      : engine_(engine),
        segment_bytes_(round_up(segment_bytes, SegmentKernels::alignment)),
        queue_(device),
        kernels_(device),
        added_(device.make_event()),
        stream_(device.make_stream()) {
    engine.job().transport().expect_gpu_memory();
    ring_ = std::make_shared<Ring>(
        device.allocate(ScheduleRunner::max_in_flight * static_cast<std::size_t>(segment_bytes_)),
        engine.job(), static_cast<Adder&>(*this));
  }

  ~DirectChannel() override {
    drain();
    if (!ring_->runner.finished()) engine_.keep(ring_);
  }

  void push(Elements elements, Stream& stream) override {
    if (elements.count > 0) queue_.push(elements, engine_.reserve(1), stream);
  }

  bool advance() override {
    ScheduleRunner& runner = ring_->runner;
    if (runner.finished()) {
      if (queue_.empty() || !queue_.front().ready->done()) return false;
      const AllReduceQueue::Entry& entry = queue_.front();
      ring_->block = engine_.block_at(entry.elements.data);
      engine_.begin_all_reduce(runner, entry.sequence, entry.elements, segment_bytes_,
                               SegmentKernels::grain(entry.elements.dtype));
      queue_.pop();
      return true;
    }
    const bool moved = runner.advance();
    if (runner.finished()) ring_->block.reset();
    return moved;
  }

  bool idle() const override { return queue_.empty() && ring_->runner.finished(); }
  const Call* under_way() const override {
    return ring_->runner.finished() ? nullptr : &ring_->runner.call();
  }
  /// The host has seen every message and every addition end, so there is nothing to wait for.
  void join(Stream& /*stream*/) override { queue_.clear(); }
  void drain() noexcept override { synchronize_or_give_up(*stream_); }

 private:
  /// All memory that messages in flight may touch. It outlives the channel if the rank fails.
  struct Ring {
    Ring(Buffer memory, Job& job, Adder& adder) : scratch(std::move(memory)), runner(job, &adder) {}
    Buffer scratch;
    /// The memory from `allocate` that holds the elements, if any does.
    std::shared_ptr<Buffer> block;
    ScheduleRunner runner;
  };

  std::byte* scratch() override { return ring_->scratch.data(); }
  void add(Elements into, const void* from) override {
    kernels_.add(into, from, *stream_);
    stream_->record(*added_);
  }
  bool done() override { return added_->done(); }

  Engine& engine_;
  std::int64_t segment_bytes_;
  AllReduceQueue queue_;
  SegmentKernels kernels_;
  std::shared_ptr<Ring> ring_;
  std::unique_ptr<Event> added_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace

std::unique_ptr<Channel> make_staged_channel(Engine& engine, Device& device,
                                             std::int64_t chunk_bytes, std::size_t depth,
                                             Compression compression) {
  return std::make_unique<StagedChannel>(engine, device, chunk_bytes, depth, compression);
}

std::unique_ptr<Channel> make_direct_channel(Engine& engine, Device& device,
                                             std::int64_t segment_bytes) {
  return std::make_unique<DirectChannel>(engine, device, segment_bytes);
}

}  // namespace lockstep::collectives
