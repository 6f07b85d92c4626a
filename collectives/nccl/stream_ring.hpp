#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "collectives/devices/additions.hpp"
#include "collectives/nccl/nccl_link.hpp"
#include "collectives/schedule.hpp"

namespace lockstep::collectives {

/// Runs the ring's schedules on a stream: each round's messages as one group, then its additions.
/// The stream's order then meets every "after" of the schedule.
class StreamRing {
 public:
  StreamRing(Communicator& communicator, Device& device);

  /// Enqueues an all-reduce, or one of its halves. The first call allocates.
  void run(Kind kind, Elements elements, Compression compression, NcclLink& link, Stream& stream);
  /// This rank's, of `count` f32 elements. It begins where a kernel's operand may.
  Range share(std::int64_t count) const;

 private:
  /// Where a round's segments lie outside the elements.
  enum class Area : std::uint8_t { addends, narrow_out, narrow_in };

  void write_schedule(Kind kind, Elements elements);
  Elements scratch(Area area, std::size_t segment, Elements like);
  void cast(Elements to, Elements from, Stream& stream);

  Device& device_;
  int rank_;
  int ranks_;
  std::int64_t segment_bytes_;
  /// They never move, since recordings hold their addresses.
  std::map<Area, Buffer> areas_;
  Additions additions_;
  std::map<std::pair<DType, std::int64_t>, std::unique_ptr<Kernel>> casts_;
  Schedule schedule_;
  std::vector<NcclLink::Message> sends_;
  std::vector<NcclLink::Message> receives_;
};

}  // namespace lockstep::collectives
