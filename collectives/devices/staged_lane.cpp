// Sums through pinned memory. They are cut into *chunks*, and chunk n goes through slot n % depth:
//
//   the stream `down`      the host            the stream `up`
//   device ──► slot        ring, in the slot   slot ──► device
//
// Several chunks are at different stages at once, beside the stream that computes. A chunk gets its
// collective's number when its sum is queued, so the devices' timing cannot confuse the ranks.
#include <algorithm>
#include <utility>

#include "collectives/devices/lane.hpp"

namespace lockstep::collectives {
namespace {

class StagedLane final : public Lane {
 public:
  StagedLane(Engine& engine, Device& device, std::int64_t chunk_bytes, std::size_t depth,
             Compression compression)
      : engine_(engine),
        compression_(compression),
        chunk_bytes_(chunk_bytes),
        queue_(device),
        down_(device.make_stream()),
        up_(device.make_stream()) {
    for (std::size_t i = 0; i < depth; ++i) {
      slots_.push_back(
          {std::make_shared<Stage>(device.allocate_staging(static_cast<std::size_t>(chunk_bytes)),
                                   engine.job()),
           device.make_event(), device.make_event()});
    }
  }

  ~StagedLane() override {
    drain();
    for (std::size_t n = returned_; n < begun_; ++n) engine_.keep(slot(n).stage);
  }

  void push(Elements elements, Stream& stream) override {
    if (elements.count == 0) return;
    queue_.push(elements, engine_.reserve(ceil_div(elements.count, chunk_of(elements))), stream);
  }

  bool advance() override {
    const std::size_t before = fetched_ + begun_ + returned_;
    bool moved = false;
    while (begun_ < fetched_ && slot(begun_).landed->done()) begin(slot(begun_++));
    for (std::size_t n = returned_; n < begun_; ++n) moved |= slot(n).stage->operation.advance();
    while (returned_ < begun_ && slot(returned_).stage->operation.finished()) {
      give_back(slot(returned_++));
    }
    while (!queue_.empty() && fetched_ < returned_ + slots_.size()) fetch(slot(fetched_++));
    return moved || fetched_ + begun_ + returned_ != before;
  }

  bool idle() const override { return queue_.empty() && returned_ == fetched_; }

  const Call* under_way() const override {
    return returned_ < begun_ ? &slot(returned_).stage->operation.call() : nullptr;
  }

  void join(Stream& stream) override {
    if (returned_ > 0) stream.wait(*slot(returned_ - 1).vacated);
    // So every step uses the same slots for the same chunks, and finds their memory there.
    fetched_ = begun_ = returned_ = 0;
    queue_.clear();
  }

  void drain() noexcept override {
    synchronize_or_give_up(*down_);
    synchronize_or_give_up(*up_);
  }

 private:
  /// All that messages touch.
  struct Stage {
    Stage(Buffer pinned, Job& job) : memory(std::move(pinned)), operation(job) {}
    Buffer memory;
    Operation operation;
  };

  struct Slot {
    std::shared_ptr<Stage> stage;
    std::unique_ptr<Event> landed;
    std::unique_ptr<Event> vacated;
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

  /// Takes a chunk off the oldest sum, and sends it down.
  void fetch(Slot& to) {
    auto& [rest, sequence, ready] = queue_.front();
    to.chunk = {rest.data, std::min(rest.count, chunk_of(rest)), rest.dtype};
    to.sequence = sequence++;
    down_->wait(*ready);
    down_->wait(*to.vacated);
    down_->copy(to.stage->memory.data(), to.chunk.data, bytes_of(to.chunk));
    down_->record(*to.landed);

    rest.data = static_cast<std::byte*>(rest.data) + bytes_of(to.chunk);
    rest.count -= to.chunk.count;
    if (rest.count == 0) queue_.pop();
  }

  void begin(const Slot& in) {
    engine_.begin_sum(in.stage->operation, in.sequence,
                      {in.stage->memory.data(), in.chunk.count, in.chunk.dtype},
                      engine_.segment_bytes(), 1, compression_);
  }

  void give_back(const Slot& from) {
    up_->copy(from.chunk.data, from.stage->memory.data(), bytes_of(from.chunk));
    up_->record(*from.vacated);
  }

  Engine& engine_;
  Compression compression_;
  std::int64_t chunk_bytes_;
  SumQueue queue_;
  std::vector<Slot> slots_;
  std::unique_ptr<Stream> down_;
  std::unique_ptr<Stream> up_;
  /// How many chunks since the last join have entered each of the three stages.
  std::size_t fetched_ = 0;
  std::size_t begun_ = 0;
  std::size_t returned_ = 0;
};

}  // namespace

std::unique_ptr<Lane> make_staged_lane(Engine& engine, Device& device, std::int64_t chunk_bytes,
                                       std::size_t depth, Compression compression) {
  return std::make_unique<StagedLane>(engine, device, chunk_bytes, depth, compression);
}

}  // namespace lockstep::collectives
