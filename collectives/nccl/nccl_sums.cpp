// Sums run on a stream of their own, which forks from the caller's and joins it again. Only events
// tie the two together, so a capture of the caller's stream takes the sums in.
//
// All of them use one communicator, in the order of the calls. A second would let an urgent sum
// overtake, but two communicators at once can deadlock if the ranks' GPUs order them differently.
#include "collectives/nccl/nccl_sums.hpp"

#include <utility>

#include "collectives/devices/lane.hpp"
#include "collectives/nccl/nccl_link.hpp"
#include "collectives/nccl/stream_ring.hpp"

namespace lockstep::collectives {
namespace {

class NcclSums final : public DeviceCollectives {
 public:
  NcclSums(Communicator& communicator, Device& device)
      : device_(device),
        forked_(device.make_event()),
        summed_(device.make_event()),
        stream_(device.make_stream()),
        always_ring_(Communicator::Impl::of(communicator).options().collective == Collective::ring),
        ring_(communicator, device),
        link_(communicator) {}

  ~NcclSums() override {
    link_.close();
    synchronize_or_give_up(*stream_);
  }

  std::string description() const override {
    return always_ring_ ? "ring over NCCL" : "NCCL's all-reduce";
  }
  bool capturable() const override { return true; }
  Buffer allocate(std::size_t bytes) override { return device_.allocate(bytes); }

  void start(Elements elements, const ReduceOptions& options, Stream& stream) override {
    started_ |= enqueue(options.scatter ? Kind::reduce_scatter : Kind::all_reduce, elements,
                        options.compression, stream);
  }
  void start_gather(Elements elements, Stream& stream) override {
    started_ |= enqueue(Kind::all_gather, elements, Compression::none, stream);
  }
  Range share(std::int64_t count) const override { return ring_.share(count); }
  void sum(Elements elements, Stream& stream) override {
    if (enqueue(Kind::all_reduce, elements, Compression::none, stream)) catch_up(stream);
  }
  /// A capture may wait only for a stream that has forked from it.
  void join(Stream& stream) override {
    if (std::exchange(started_, false)) catch_up(stream);
  }
  void poll() override {}
  void wait(Event& event) override { link_.wait(event); }

  void abandon() noexcept override {
    link_.abort();
    // The caller may now free the elements, which the ring's additions could still be writing.
    synchronize_or_give_up(*stream_);
  }

 private:
  /// Says whether there was anything to do.
  bool enqueue(Kind kind, Elements elements, Compression compression, Stream& after) {
    if (elements.count == 0) return false;
    after.record(*forked_);
    stream_->wait(*forked_);
    // NCCL's own would need equal shares, and would add bf16 in bf16.
    if (always_ring_ || kind != Kind::all_reduce || compression != Compression::none) {
      ring_.run(kind, elements, compression, link_, *stream_);
    } else {
      link_.all_reduce(elements, *stream_);
    }
    return true;
  }

  void catch_up(Stream& stream) {
    stream_->record(*summed_);
    stream.wait(*summed_);
  }

  Device& device_;
  std::unique_ptr<Event> forked_;
  std::unique_ptr<Event> summed_;
  std::unique_ptr<Stream> stream_;
  bool always_ring_;
  StreamRing ring_;
  NcclLink link_;
  bool started_ = false;
};

}  // namespace

std::unique_ptr<DeviceCollectives> make_nccl_sums(Communicator& communicator, Device& device) {
  return std::make_unique<NcclSums>(communicator, device);
}

}  // namespace lockstep::collectives
