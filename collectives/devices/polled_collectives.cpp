// The staged and the direct route, which use the communicator's own transport. The host drives
// them, so `all_reduce` and `join` block it, and no stream can capture them.
#include <algorithm>
#include <utility>

#include "collectives/devices/channel.hpp"
#include "collectives/devices/routes.hpp"
#include "collectives/devices/streams.hpp"

namespace lockstep::collectives {
namespace {

constexpr std::size_t staged_depth = 8;

/// Started all-reduces share one channel. An urgent one has its own, and so overtakes them.
class PolledCollectives final : public DeviceCollectives {
 public:
  PolledCollectives(Engine& engine, Device& device, std::string description,
                    std::unique_ptr<Channel> started, std::unique_ptr<Channel> urgent)
      : engine_(engine),
        device_(device),
        description_(std::move(description)),
        started_(std::move(started)),
        urgent_(std::move(urgent)) {}

  std::string description() const override { return description_; }
  bool capturable() const override { return false; }
  Buffer allocate(std::size_t bytes) override { return engine_.share(device_.allocate(bytes)); }

  /// A channel knows no shares, so a reduce-scatter runs as an all-reduce.
  void start(Elements elements, const ReduceOptions& options, Stream& stream) override {
    const bool compresses = options.compression != Compression::none;
    if (compresses && !compressed_) {
      compressed_ = make_staged_channel(engine_, device_, default_chunk_bytes, staged_depth,
                                        options.compression);
    }
    (compresses ? compressed_ : started_)->push(elements, stream);
    poll();
  }
  /// An all-gather runs as an all-reduce, with zeros outside this rank's share.
  void start_gather(Elements elements, Stream& stream) override {
    const Range own = share(elements.count);
    auto* const all = static_cast<float*>(elements.data);
    stream.zero(all, own.begin * sizeof(float));
    stream.zero(all + own.end, (elements.count - own.end) * sizeof(float));
    start(elements, {}, stream);
  }
  Range share(std::int64_t count) const override {
    return share_of(count, engine_.job().rank(), std::ssize(engine_.job().hosts()));
  }
  void all_reduce(Elements elements, Stream& stream) override {
    urgent_->push(elements, stream);
    finish(*urgent_, stream);
  }
  void join(Stream& stream) override {
    if (compressed_) finish(*compressed_, stream);
    finish(*started_, stream);
  }
  void poll() override { advance(); }

  /// No stream ever waits for another rank, since `all_reduce` and `join` do that on the host.
  void wait(Event& event) override {
    for (DeviceWait waiter(engine_); !event.done();) {
      engine_.job().transport().progress();
      advance() ? waiter.reset() : waiter.pause_for_device();
    }
  }

  void abandon() noexcept override {
    started_->drain();
    urgent_->drain();
    if (compressed_) compressed_->drain();
  }

 private:
  bool advance() {
    bool moved = urgent_->advance();
    moved |= started_->advance();
    if (compressed_) moved |= compressed_->advance();
    moved |= engine_.progress();
    return moved;
  }

  void finish(Channel& channel, Stream& stream) {
    for (DeviceWait waiter(engine_); !channel.idle();) {
      if (advance()) {
        waiter.reset();
      } else if (const Call* call = channel.under_way()) {
        waiter.pause_for_ranks(*call);
      } else {
        engine_.job().transport().progress();
        waiter.pause_for_device();
      }
    }
    channel.join(stream);
  }

  Engine& engine_;
  Device& device_;
  std::string description_;
  std::unique_ptr<Channel> started_;
  std::unique_ptr<Channel> urgent_;
  /// The host does the rounding to bf16, so compressed all-reduces are staged on either route.
  std::unique_ptr<Channel> compressed_;
};

/// The largest chunk or segment of an urgent all-reduce.
constexpr std::int64_t urgent_bytes = 64 << 10;
/// Each segment between devices costs a kernel and an event, so they are larger than the host's.
constexpr std::int64_t direct_segment_bytes = 1 << 20;

}  // namespace

std::unique_ptr<DeviceCollectives> make_staged_collectives(Communicator& communicator,
                                                           Device& device,
                                                           std::int64_t chunk_bytes) {
  Engine& engine = Communicator::Impl::of(communicator);
  return std::make_unique<PolledCollectives>(
      engine, device, engine.ring_description() + ", staged through the host",
      make_staged_channel(engine, device, chunk_bytes, staged_depth),
      make_staged_channel(engine, device, std::min(chunk_bytes, urgent_bytes), 2));
}

std::unique_ptr<DeviceCollectives> make_direct_collectives(Communicator& communicator,
                                                           Device& device) {
  Engine& engine = Communicator::Impl::of(communicator);
  const std::int64_t segment_bytes = engine.segment_bytes_or(direct_segment_bytes);
  return std::make_unique<PolledCollectives>(
      engine, device, engine.ring_description() + ", directly between devices",
      make_direct_channel(engine, device, segment_bytes),
      make_direct_channel(engine, device, std::min(segment_bytes, urgent_bytes)));
}

}  // namespace lockstep::collectives
