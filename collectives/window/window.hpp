// Where the ranks of a host meet, in memory that they share.
//
// Each rank has a *desk*, which only it writes. For every collective it fills the next *post* on
// its desk, and reads the same post on all others. That is the *meeting*: it finds a mismatch, and
// tells each rank where the others' elements are. Afterwards a rank counts the *steps* of its work
// in its post, and a barrier is to wait until all have as many.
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
struct Whereabouts {
  /// The number of the shared block that holds them, or 0 if none does.
  std::uint64_t block = 0;
  /// From the start of the block.
  std::size_t offset = 0;
  /// Whether the rank stays in this collective until it ends.
  bool blocking = false;
};

/// One rank's word on one collective.
struct Post {
  /// Written last. Collectives count from 1. What others poll has cache lines of its own.
  alignas(128) std::uint64_t number;
  alignas(128) std::uint64_t steps;
  alignas(128) Header header;
  Whereabouts whereabouts;
  /// A copy of the elements, if they are few.
  alignas(128) std::array<std::byte, 4096> enclosure;
};

struct Desk {
  /// With more collectives under way than this, the later ones wait for the earlier.
  static constexpr std::size_t post_count = 64;
  static constexpr std::size_t stage_bytes = 256 << 10;

  /// The rank has ended all collectives up to this number, and so reads their posts no more.
  alignas(128) std::uint64_t retired;
  std::array<Post, post_count> posts;
  /// Elements that are not in shared memory pass through here.
  alignas(4096) std::array<std::byte, stage_bytes> stage;
};

/// The desks of a host, as one of its ranks sees them.
class Window {
 public:
  /// `memory` holds a zeroed desk for each of `places` ranks.
  Window(Buffer memory, int place, int places);

  int place() const { return place_; }
  int places() const { return places_; }
  Desk& desk(int place) const { return memory_.as<Desk>()[place]; }

  /// The number of this rank's next collective.
  std::uint64_t take_number() { return ++numbered_; }
  /// Whether all ranks are done with what the post of `number` held before.
  bool is_free(std::uint64_t number);
  void retire(std::uint64_t number);

 private:
  Buffer memory_;
  int place_;
  int places_;
  std::uint64_t numbered_ = 0;
  std::uint64_t retired_ = 0;
  /// No rank has retired fewer.
  std::uint64_t retired_by_all_ = 0;
  /// Which of the collectives past `retired_` have ended, by post.
  std::array<bool, Desk::post_count> ended_{};
};

/// One rank's part in one collective at a window. Nothing here blocks.
class Meeting {
 public:
  explicit Meeting(Job& job) : job_(job) {}

  /// Posts the call, as soon as there is room. `enclosure` must last until `all_came`.
  void open(Window& window, const Header& header, const Whereabouts& whereabouts,
            std::span<const std::byte> enclosure);
  /// Whether all ranks have posted. It ends the job if their calls differ.
  bool all_came();
  /// Says that this rank has done its next step.
  void step();
  /// Whether all ranks have done as many steps as this one.
  bool in_step();
  /// This rank will read the others' posts no more.
  void close() { window_->retire(number_); }

  Window& window() const { return *window_; }
  Post& post(int place) const { return window_->desk(place).posts[number_ % Desk::post_count]; }

 private:
  bool try_to_post();

  Job& job_;
  Window* window_ = nullptr;
  std::uint64_t number_ = 0;
  Header header_;
  Whereabouts whereabouts_;
  std::span<const std::byte> enclosure_;
  bool posted_ = false;
  std::uint64_t steps_ = 0;
  /// The ranks below these places have come, and have done `steps_` steps.
  int came_ = 0;
  int stepped_ = 0;
};

}  // namespace lockstep::collectives
