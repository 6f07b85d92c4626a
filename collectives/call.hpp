#pragma once

#include <cstdint>
#include <string>

#include <lockstep/collectives/communicator.hpp>

namespace lockstep::collectives {

/// Which collective a rank called.
enum class Kind : std::uint8_t {
  all_reduce,
  reduce_scatter,
  all_gather,
  broadcast,
  barrier,
  allocate,
  finalize
};

/// Everything about a collective on which the ranks must agree.
struct Call {
  /// A rank's collectives count from 1, in the order in which it starts them.
  std::uint64_t sequence = 0;
  std::int64_t count = 0;
  std::int64_t segment_bytes = 0;
  /// Segments begin at multiples of this many elements.
  std::int32_t grain = 1;
  std::int32_t root = 0;
  /// A checksum of the sizes of uneven shares, and 0 for even ones.
  std::uint32_t unevenness = 0;
  Kind kind = Kind::barrier;
  DType dtype = DType::u8;
  Reduction reduction = Reduction::sum;
  Compression compression = Compression::none;
  Collective algorithm = Collective::automatic;

  /// Whether the ranks' elements are combined.
  bool reduces() const { return kind == Kind::all_reduce || kind == Kind::reduce_scatter; }
  bool operator==(const Call&) const = default;
};

/// A call, with who made it and when. It precedes a collective's data to each peer.
struct Header {
  Call call;
  /// Negative outside training.
  std::int64_t step = -1;
  std::int64_t rank = 0;
};

/// Such as "all_reduce (sum) of 1,024 f32".
std::string describe(const Call& call);

}  // namespace lockstep::collectives
