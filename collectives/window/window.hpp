// The *window* is the shared memory in which the ranks of a host synchronize.
//
// Each rank has an *area*, which only it writes. For every collective it fills the next *slot* of
// its area, and reads the same slot of all others. That *rendezvous* detects a mismatch, and tells
// each rank where the others' elements are. A barrier is then a counter in the slot: a rank
// increments its own, and waits until all have reached that value.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <lockstep/core/buffer.hpp>

#include "collectives/call.hpp"
#include "collectives/job.hpp"

namespace lockstep::collectives {

/// Where a rank's elements are, as the other ranks of its host need to know.
struct Location {
  /// The number of the shared block that holds them, or 0 if none does.
  std::uint64_t block = 0;
  /// From the start of the block.
  std::size_t offset = 0;
  /// Whether the rank blocks until this collective ends.
  bool blocking = false;
};

/// What one rank publishes about one collective.
struct CallSlot {
  /// The collective's number, from 1, which is written last. Each polled field has its own lines.
  alignas(128) std::uint64_t number;
  alignas(128) std::uint64_t barriers;
  alignas(128) CallInfo info;
  Location location;
  /// A copy of the elements, if they are few.
  alignas(128) std::array<std::byte, 4096> inline_data;
};

struct RankArea {
  /// With more collectives under way than this, the later ones wait for the earlier.
  static constexpr std::size_t slot_count = 64;
  static constexpr std::size_t staging_bytes = 256 << 10;

  /// The rank has ended all collectives up to this number, and no longer reads their slots.
  alignas(128) std::uint64_t retired;
  std::array<CallSlot, slot_count> slots;
  /// Elements that are not in shared memory pass through here.
  alignas(4096) std::array<std::byte, staging_bytes> staging;
};

/// The areas of a host, as one of its ranks sees them.
class Window {
 public:
  /// `memory` holds a zeroed area for each of the host's ranks.
  Window(Buffer memory, int local_rank, int local_ranks);

  int local_rank() const { return local_rank_; }
  int local_ranks() const { return local_ranks_; }
  RankArea& area(int local_rank) const { return memory_.as<RankArea>()[local_rank]; }

  /// The number of this rank's next collective.
  std::uint64_t take_number() { return ++last_number_; }
  /// Whether all ranks are done with the earlier collective that used the slot of `number`.
  bool is_free(std::uint64_t number);
  void retire(std::uint64_t number);

 private:
  Buffer memory_;
  int local_rank_;
  int local_ranks_;
  std::uint64_t last_number_ = 0;
  std::uint64_t retired_ = 0;
  /// A lower bound of every rank's `retired`.
  std::uint64_t retired_by_all_ = 0;
  /// Which of the collectives past `retired_` have ended, by slot.
  std::array<bool, RankArea::slot_count> ended_{};
};

/// One rank's part in one collective at a window. Nothing here blocks.
class Rendezvous {
 public:
  explicit Rendezvous(Job& job) : job_(job) {}

  /// Publishes the call as soon as its slot is free. `inline_data` must last until `all_arrived`.
  void open(Window& window, const CallInfo& info, const Location& location,
            std::span<const std::byte> inline_data);
  /// Whether all ranks have published their calls. It ends the job if those differ.
  bool all_arrived();
  /// Enters the next barrier.
  void enter_barrier();
  /// Whether all ranks have entered the barrier that this one entered last.
  bool barrier_passed();
  /// Says that this rank will no longer read the others' slots.
  void close() { window_->retire(number_); }

  Window& window() const { return *window_; }
  CallSlot& slot(int local_rank) const {
    return window_->area(local_rank).slots[number_ % RankArea::slot_count];
  }

 private:
  bool try_to_publish();

  Job& job_;
  Window* window_ = nullptr;
  std::uint64_t number_ = 0;
  CallInfo info_;
  Location location_;
  std::span<const std::byte> inline_data_;
  bool published_ = false;
  std::uint64_t barriers_ = 0;
  /// The local ranks below these numbers have arrived, and have entered the current barrier.
  int arrived_ = 0;
  int in_barrier_ = 0;
};

}  // namespace lockstep::collectives
