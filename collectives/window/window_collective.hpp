#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "collectives/schedule.hpp"
#include "collectives/window/window.hpp"

namespace lockstep::collectives {

/// How the ranks of a host reach each other's elements.
enum class Access : std::uint8_t {
  /// They do not, and send messages.
  none,
  /// In the copies that are inlined in the slots.
  inlined,
  /// Where they are, in one shared block.
  in_place,
  /// Through the staging buffers, a piece at a time.
  staged,
};

/// The part of a collective that stays within a host, done in the window.
class WindowCollective {
 public:
  struct Task {
    Access access = Access::none;
    Halves halves;
    Problem problem;
    std::byte* data = nullptr;
    DType dtype = DType::u8;
    Reduction reduction = Reduction::sum;
    std::int64_t segment_bytes = 0;
  };

  /// Whether this many bytes are best inlined in a slot, on a host that has all the ranks.
  static bool fits_inline(std::size_t bytes, int ranks);
  /// The best access to elements that are not inlined, given what the ranks' slots say.
  static Access choose_access(const Rendezvous& rendezvous, const Problem& problem);

  WindowCollective(Rendezvous& rendezvous, const Topology& topology)
      : rendezvous_(rendezvous), topology_(topology) {}

  /// All ranks must have arrived. They may use this rank's elements until `barrier_passed`.
  void start(const Task& task);
  /// Does a bounded amount of work, and says whether that was any.
  bool advance();
  bool finished() const { return finished_; }

 private:
  enum class Phase : std::uint8_t { deposit, combine, collect };
  /// The size of a partial sum, which must stay in the L1 cache.
  static constexpr std::size_t block_bytes = 8 << 10;

  void read_inlined();
  void work_in_place();
  bool work_staged();
  void stage_share(int owner);
  template <class Source>
  void sum(std::byte* into, std::byte* also, int holder, std::size_t bytes, Source source);
  std::size_t longest_run() const;
  int holder_of(int owner) const { return topology_.holder(host_, owner); }
  /// The offset and the size of a share, in bytes.
  std::pair<std::size_t, std::size_t> extent_of(int owner) const;

  Rendezvous& rendezvous_;
  const Topology& topology_;
  Task task_;
  int host_ = 0;
  int local_rank_ = 0;
  int local_ranks_ = 0;
  std::size_t element_bytes_ = 0;
  bool finished_ = true;
  /// The current share of a collective in place.
  int owner_ = 0;
  /// How many bytes are done: of the current share in place, and of every share when staged.
  std::size_t done_ = 0;
  /// The size of a cell of the staging buffers.
  std::size_t cell_ = 0;
  Phase phase_ = Phase::deposit;
  alignas(64) std::array<std::byte, block_bytes> partial_{};
};

}  // namespace lockstep::collectives
