#include "collectives/nccl/stream_ring.hpp"

#include <algorithm>
#include <span>

namespace lockstep::collectives {
namespace {

/// NCCL cuts messages up by itself, so segments only bound the scratch memory.
constexpr std::int64_t default_segment_bytes = 2 << 20;

Elements part_of(Elements elements, Range range) {
  return {static_cast<std::byte*>(elements.data) + range.begin * size_of(elements.dtype),
          range.size(), elements.dtype};
}

/// Takes the messages of one round off the front of `rest`.
template <class Message>
std::span<const Message> take_round(std::span<const Message>& rest, std::int64_t round) {
  const auto end =
      std::ranges::find_if(rest, [&](const Message& one) { return one.round != round; });
  const std::span<const Message> taken(rest.begin(), end);
  rest = rest.subspan(taken.size());
  return taken;
}

}  // namespace

StreamRing::StreamRing(Communicator& communicator, Device& device)
    : device_(device),
      rank_(communicator.rank()),
      ranks_(communicator.size()),
      segment_bytes_(
          round_up(Communicator::Impl::of(communicator).segment_bytes_or(default_segment_bytes),
                   Additions::alignment)),
      additions_(device) {}

Range StreamRing::share(std::int64_t count) const {
  const std::int64_t grain = Additions::grain(DType::f32);
  const Range grains = share_of(ceil_div(count, grain), rank_, ranks_);
  return {std::min(grains.begin * grain, count), std::min(grains.end * grain, count)};
}

void StreamRing::run(Kind kind, Elements elements, Compression compression, NcclLink& link,
                     Stream& stream) {
  write_schedule(kind, elements);
  const bool narrow = compression == Compression::bf16 && elements.dtype == DType::f32;
  std::span<const Send> unsent = schedule_.sends;
  std::span<const Receive> unreceived = schedule_.receives;
  for (std::int64_t round = 0; !unsent.empty() || !unreceived.empty(); ++round) {
    sends_.clear();
    for (const Send& send : take_round(unsent, round)) {
      const Elements own = part_of(elements, send.range);
      const Elements leaving = narrow ? scratch(Area::narrow_out, sends_.size(), own) : own;
      sends_.push_back({send.to, leaving});
      if (!narrow) continue;
      cast(leaving, own, stream);
      // The owner of a sum keeps what the others get.
      cast(own, leaving, stream);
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
           narrow ? scratch(Area::narrow_in, index, landing(index)) : landing(index)});
    }
    if (sends_.empty() && receives_.empty()) continue;

    link.exchange(sends_, receives_, stream);
    for (std::size_t index = 0; index < receives.size(); ++index) {
      if (narrow) cast(landing(index), receives_[index].elements, stream);
      if (receives[index].apply != Apply::add) continue;
      additions_.run(part_of(elements, receives[index].range), landing(index).data, stream);
    }
  }
}

void StreamRing::write_schedule(Kind kind, Elements elements) {
  const auto element_bytes = static_cast<std::int64_t>(size_of(elements.dtype));
  const Problem problem{rank_, ranks_, elements.count, segment_bytes_ / element_bytes,
                        Additions::grain(elements.dtype)};
  if (kind == Kind::reduce_scatter) return ring_reduce_scatter(problem, schedule_);
  if (kind == Kind::all_gather) return ring_all_gather(problem, schedule_);
  ring_all_reduce(problem, schedule_);
}

Elements StreamRing::scratch(Area area, std::size_t segment, Elements like) {
  Buffer& memory = areas_[area];
  if (memory.bytes() == 0) memory = device_.allocate(wave_size * segment_bytes_);
  return {memory.data() + segment * segment_bytes_, like.count,
          area == Area::addends ? like.dtype : DType::bf16};
}

void StreamRing::cast(Elements to, Elements from, Stream& stream) {
  std::unique_ptr<Kernel>& kernel = casts_[{to.dtype, to.count}];
  if (!kernel) {
    kernel =
        device_.prepare(kernels::Cast{}, {{{from.dtype, {from.count}}}, {{to.dtype, {to.count}}}});
  }
  const void* const input = from.data;
  stream.run(*kernel, {.inputs = {&input, 1}, .outputs = {&to.data, 1}});
}

}  // namespace lockstep::collectives
