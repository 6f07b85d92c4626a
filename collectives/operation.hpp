#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include <lockstep/core/buffer.hpp>

#include "collectives/call.hpp"
#include "collectives/job.hpp"
#include "collectives/schedule.hpp"

namespace lockstep::collectives {

/// Adds segments for an operation whose elements the host cannot read.
class Adder {
 public:
  virtual ~Adder() = default;
  /// Where segments land before they are added. It has room for `Operation::window` of them.
  virtual std::byte* scratch() = 0;
  /// Begins to add as many elements at `from` to `into`.
  virtual void add(Elements into, const void* from) = 0;
  /// Whether that has ended. It never blocks.
  virtual bool done() = 0;
};

/// Runs one schedule at a time over a job's transport, with several segments in flight. It keeps
/// its memory from one collective to the next.
///
/// A header goes ahead of the data to each peer, and no data is accepted before the peers' headers
/// have been found to match. Neighbours in the ring always exchange headers, so whichever ranks
/// disagree, and whatever their schedules, some rank notices. A short first segment travels with
/// its header, so that a small collective costs no extra message.
class Operation {
 public:
  /// The most segments in flight, each way.
  static constexpr std::size_t window = 8;

  /// Without an adder, the elements are the host's.
  explicit Operation(Job& job, Adder* adder = nullptr);

  /// Where to write the schedule before `start`.
  Schedule& schedule() { return schedule_; }
  void start(const Header& header, void* data);
  /// Does what can be done without waiting, and says whether that was anything.
  bool advance();
  bool finished() const { return finished_; }
  const Call& call() const { return header_.call; }

 private:
  /// Messages of one direction. Number n uses the transfer n % window.
  struct Lane {
    std::array<std::unique_ptr<Transfer>, window> transfers;
    std::size_t started = 0;
    std::size_t ended = 0;

    bool has_room() const { return started < ended + window; }
    Transfer& next() const { return *transfers[started % window]; }
    bool oldest_done() const { return ended < started && transfers[ended % window]->done(); }
  };

  /// The first message to a peer. Only as much of the segment travels as is used.
  struct Parcel {
    Header header;
    bool has_segment = false;
    alignas(64) std::array<std::byte, 32 << 10> segment;
  };

  /// A parcel on its way to or from a peer.
  struct Greeting {
    int peer = 0;
    bool incoming = false;
    bool pending = false;
    Parcel parcel;
    std::unique_ptr<Transfer> transfer;
  };

  Greeting* new_greeting(int peer, bool incoming);
  void greet(int peer, const Send* first = nullptr);
  void expect_greeting(int peer);
  const std::byte* take_greeting_segment(int peer);
  void check_greetings();
  void start_sends();
  void start_receives();
  bool apply_receive();
  bool apply(const Receive& receive, const std::byte* from);
  std::span<std::byte> bytes_of(Range range) const;
  std::size_t message_bytes(Range range, bool packed) const;
  std::byte* room_for(std::size_t message, std::byte* rooms) const;

  Job& job_;
  Adder* adder_;
  bool adding_ = false;
  Header header_;
  std::byte* data_ = nullptr;
  DType dtype_ = DType::u8;
  std::size_t element_bytes_ = 0;
  Schedule schedule_;
  /// Where segments land before they are added. It outlives the transfers that write to it.
  Buffer scratch_;
  /// From where packed segments leave.
  Buffer packing_;
  /// Where each segment in flight lands, or null if in its place among the elements.
  std::array<const std::byte*, window> landings_{};
  Lane out_;
  Lane in_;
  /// Held by pointer, since a transport writes into them while the vector grows.
  std::vector<std::unique_ptr<Greeting>> greetings_;
  std::size_t greetings_used_ = 0;
  std::size_t greetings_ended_ = 0;
  bool peers_agree_ = false;
  bool finished_ = true;
};

}  // namespace lockstep::collectives
