#pragma once

#include <cstddef>
#include <cstdint>

#include <lockstep/collectives/communicator.hpp>

namespace lockstep::collectives {

/// Which collective a rank called.
enum class Kind : std::uint8_t {
  all_reduce,
  reduce_scatter,
  all_gather,
  gather,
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
  /// A checksum of the sizes of an uneven all-gather's shares, or 0 if they are even.
  std::uint32_t shares_checksum = 0;
  Kind kind = Kind::barrier;
  DType dtype = DType::u8;
  Reduction reduction = Reduction::sum;
  Compression compression = Compression::none;
  Collective algorithm = Collective::automatic;

  /// Whether the ranks' elements are combined.
  bool reduces() const { return kind == Kind::all_reduce || kind == Kind::reduce_scatter; }
  bool operator==(const Call&) const = default;
};

/// A call, with the rank that made it. Ranks compare these before they exchange any data.
struct CallInfo {
  Call call;
  /// The training step, which is negative outside training.
  std::int64_t step = -1;
  std::int64_t rank = 0;
};

/// The elements in `range`.
inline Elements part_of(Elements elements, Range range) {
  return {static_cast<std::byte*>(elements.data) + range.begin * size_of(elements.dtype),
          range.size(), elements.dtype};
}

}  // namespace lockstep::collectives
