// Collectives over NCCL run on a stream of their own, which forks from the caller's and joins it
// again. Only events tie the two together, so a CUDA graph of the caller's stream includes them.
//
// All use one communicator, in the order of the calls. A second would let an urgent all-reduce
// overtake, but two communicators can deadlock if the ranks' GPUs order them differently.
#include <algorithm>
#include <list>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "collectives/devices/routes.hpp"
#include "collectives/devices/streams.hpp"
#include "collectives/nccl/nccl_communicator.hpp"
#include "collectives/schedule.hpp"
#include "core/fail.hpp"

namespace lockstep::collectives {
namespace {

/// NCCL cuts messages up by itself, so segments only bound the scratch memory.
constexpr std::int64_t nccl_segment_bytes = 2 << 20;

/// Takes the messages of one round off the front of `rest`.
template <class Message>
std::span<const Message> take_round(std::span<const Message>& rest, std::int64_t round) {
  const auto end =
      std::ranges::find_if(rest, [&](const Message& one) { return one.round != round; });
  const std::span<const Message> taken(rest.begin(), end);
  rest = rest.subspan(taken.size());
  return taken;
}

/// Runs the ring's schedules on a stream: each round's messages as one group, then its additions.
/// The stream's order then satisfies every dependency of the schedule.
class StreamRing {
 public:
  StreamRing(Communicator& communicator, Device& device)
      : device_(device),
        rank_(communicator.rank()),
        ranks_(communicator.size()),
        segment_bytes_(
            round_up(Communicator::Impl::of(communicator).segment_bytes_or(nccl_segment_bytes),
                     SegmentKernels::alignment)),
        kernels_(device) {}

  /// This rank's share of `count` f32 elements. It is aligned as a kernel's operand must be.
  Range share(std::int64_t count) const {
    const std::int64_t grain = SegmentKernels::grain(DType::f32);
    const Range grains = share_of(ceil_div(count, grain), rank_, ranks_);
    return {std::min(grains.begin * grain, count), std::min(grains.end * grain, count)};
  }

  /// Enqueues an all-reduce, or one of its halves. The first call allocates.
  void run(Kind kind, Elements elements, Compression compression, NcclCommunicator& nccl,
           Stream& stream) {
    write_schedule(kind, elements);
    const bool compressed = compression == Compression::bf16 && elements.dtype == DType::f32;
    std::span<const Send> unsent = schedule_.sends;
    std::span<const Receive> unreceived = schedule_.receives;
    for (std::int64_t round = 0; !unsent.empty() || !unreceived.empty(); ++round) {
      sends_.clear();
      for (const Send& send : take_round(unsent, round)) {
        const Elements own = part_of(elements, send.range);
        const Elements leaving = compressed ? scratch(Area::bf16_out, sends_.size(), own) : own;
        sends_.push_back({send.to, leaving});
        if (!compressed) continue;
        kernels_.cast(leaving, own, stream);
        // The sender keeps the rounded values, so that it has the same bits as the receivers.
        kernels_.cast(own, leaving, stream);
      }

      const std::span<const Receive> receives = take_round(unreceived, round);
      const auto landing = [&](std::size_t index) {
        const Elements own = part_of(elements, receives[index].range);
        return receives[index].apply == Apply::add ? scratch(Area::addends, index, own) : own;
      };
      receives_.clear();
      for (std::size_t index = 0; index < receives.size(); ++index) {
        receives_.push_back(
            {receives[index].from,
             compressed ? scratch(Area::bf16_in, index, landing(index)) : landing(index)});
      }
      if (sends_.empty() && receives_.empty()) continue;

      nccl.exchange(sends_, receives_, stream);
      for (std::size_t index = 0; index < receives.size(); ++index) {
        if (compressed) kernels_.cast(landing(index), receives_[index].elements, stream);
        if (receives[index].apply != Apply::add) continue;
        kernels_.add(part_of(elements, receives[index].range), landing(index).data, stream);
      }
    }
  }

 private:
  /// The scratch buffers: for segments that are to be added, and for bf16 that leaves or arrives.
  enum class Area : std::uint8_t { addends, bf16_out, bf16_in };

  void write_schedule(Kind kind, Elements elements) {
    const auto element_bytes = static_cast<std::int64_t>(size_of(elements.dtype));
    const Problem problem{rank_, ranks_, elements.count, segment_bytes_ / element_bytes,
                          SegmentKernels::grain(elements.dtype)};
    schedule_.clear();
    append_ring(problem, {kind != Kind::all_gather, kind != Kind::reduce_scatter}, schedule_);
  }

  Elements scratch(Area area, std::size_t segment, Elements like) {
    Buffer& memory = areas_[area];
    if (memory.bytes() == 0) memory = device_.allocate(wave_size * segment_bytes_);
    return {memory.data() + segment * segment_bytes_, like.count,
            area == Area::addends ? like.dtype : DType::bf16};
  }

  Device& device_;
  int rank_;
  int ranks_;
  std::int64_t segment_bytes_;
  /// The buffers never move, since captured graphs hold their addresses.
  std::map<Area, Buffer> areas_;
  SegmentKernels kernels_;
  Schedule schedule_;
  std::vector<NcclCommunicator::Message> sends_;
  std::vector<NcclCommunicator::Message> receives_;
};

/// NCCL neither frees nor aborts a communicator while a graph holds it. So the collectives own the
/// graphs, whoever has captured them, and can destroy them first.
class HeldGraphs {
 public:
  /// Returns a handle that replays the graph until `clear`. It may outlive this object.
  std::unique_ptr<CapturedGraph> hold(std::unique_ptr<CapturedGraph> graph) {
    return std::make_unique<Handle>(graphs_, std::move(graph));
  }
  void clear() {
    for (std::unique_ptr<CapturedGraph>& graph : *graphs_) graph.reset();
  }

 private:
  using Graphs = std::list<std::unique_ptr<CapturedGraph>>;

  class Handle final : public CapturedGraph {
   public:
    Handle(std::shared_ptr<Graphs> all, std::unique_ptr<CapturedGraph> graph)
        : all_(std::move(all)), own_(all_->insert(all_->end(), std::move(graph))) {}
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;
    ~Handle() override { all_->erase(own_); }

    void replay(Stream& stream) override {
      if (!*own_) fail("{}", NcclCommunicator::shut_down);
      (*own_)->replay(stream);
    }

   private:
    std::shared_ptr<Graphs> all_;
    Graphs::iterator own_;
  };

  std::shared_ptr<Graphs> graphs_ = std::make_shared<Graphs>();
};

class NcclCollectives final : public DeviceCollectives {
 public:
  NcclCollectives(Communicator& communicator, Device& device)
      : device_(device),
        forked_(device.make_event()),
        reduced_(device.make_event()),
        stream_(device.make_stream()),
        always_ring_(Communicator::Impl::of(communicator).options().collective == Collective::ring),
        ring_(communicator, device),
        nccl_(communicator) {}

  ~NcclCollectives() override {
    graphs_.clear();
    nccl_.close();
    synchronize_or_give_up(*stream_);
  }

  std::string description() const override {
    return always_ring_ ? "ring over NCCL" : "NCCL's all-reduce";
  }
  bool capturable() const override { return true; }
  std::unique_ptr<CapturedGraph> capture(Stream& stream,
                                         const std::function<void()>& work) override {
    return graphs_.hold(stream.capture(work));
  }
  Buffer allocate(std::size_t bytes) override { return device_.allocate(bytes); }

  void start(Elements elements, const ReduceOptions& options, Stream& stream) override {
    started_ |= enqueue(options.scatter ? Kind::reduce_scatter : Kind::all_reduce, elements,
                        options.compression, stream);
  }
  void start_gather(Elements elements, Stream& stream) override {
    started_ |= enqueue(Kind::all_gather, elements, Compression::none, stream);
  }
  Range share(std::int64_t count) const override { return ring_.share(count); }
  void all_reduce(Elements elements, Stream& stream) override {
    if (enqueue(Kind::all_reduce, elements, Compression::none, stream)) make_wait(stream);
  }
  /// A capture may wait only for a stream that has forked from it.
  void join(Stream& stream) override {
    if (std::exchange(started_, false)) make_wait(stream);
  }
  void poll() override {}
  void wait(Event& event) override { nccl_.wait(event); }

  void abandon() noexcept override {
    graphs_.clear();
    nccl_.abort();
    // The caller may now free the elements, which the ring's additions could still be writing.
    synchronize_or_give_up(*stream_);
  }

 private:
  /// Says whether there was anything to do.
  bool enqueue(Kind kind, Elements elements, Compression compression, Stream& after) {
    if (elements.count == 0) return false;
    after.record(*forked_);
    stream_->wait(*forked_);
    // NCCL's reduce-scatter and all-gather need equal shares, and it would add bf16 in bf16.
    if (always_ring_ || kind != Kind::all_reduce || compression != Compression::none) {
      ring_.run(kind, elements, compression, nccl_, *stream_);
    } else {
      nccl_.all_reduce(elements, *stream_);
    }
    return true;
  }

  void make_wait(Stream& stream) {
    stream_->record(*reduced_);
    stream.wait(*reduced_);
  }

  Device& device_;
  std::unique_ptr<Event> forked_;
  std::unique_ptr<Event> reduced_;
  std::unique_ptr<Stream> stream_;
  bool always_ring_;
  StreamRing ring_;
  NcclCommunicator nccl_;
  HeldGraphs graphs_;
  bool started_ = false;
};

}  // namespace

std::unique_ptr<DeviceCollectives> make_nccl_collectives(Communicator& communicator,
                                                         Device& device) {
  return std::make_unique<NcclCollectives>(communicator, device);
}

}  // namespace lockstep::collectives
