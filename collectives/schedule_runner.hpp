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

/// Adds the segments of a collective whose elements are in device memory.
class Adder {
 public:
  virtual ~Adder() = default;
  /// The buffer that receives segments to be added. It holds `ScheduleRunner::max_in_flight`.
  virtual std::byte* scratch() = 0;
  /// Begins to add as many elements at `from` to `into`.
  virtual void add(Elements into, const void* from) = 0;
  /// Whether that has ended. It never blocks.
  virtual bool done() = 0;
};

/// Runs one schedule at a time over a job's transport, with several segments in flight. It reuses
/// its buffers from one collective to the next.
///
/// Each pair of peers starts with a *handshake*: a header goes ahead of the data, and no data is
/// accepted before the peers' headers match. Neighbours in the ring always exchange headers, so
/// some rank notices any mismatch, whatever the schedules. A short first segment travels with its
/// header, so that a small collective costs no extra message.
class ScheduleRunner {
 public:
  /// The most segments in flight, each way.
  static constexpr std::size_t max_in_flight = 8;

  /// Without an adder, the elements must be in host memory.
  explicit ScheduleRunner(Job& job, Adder* adder = nullptr);

  /// Where to write the schedule before `start`.
  Schedule& schedule() { return schedule_; }
  void start(const CallInfo& info, void* data);
  /// Does what can be done without waiting, and says whether that was anything.
  bool advance();
  bool finished() const { return finished_; }
  const Call& call() const { return info_.call; }

 private:
  /// The messages in one direction. Number n uses transfer n % max_in_flight.
  struct Direction {
    std::array<std::unique_ptr<Transfer>, max_in_flight> transfers;
    std::size_t started = 0;
    std::size_t ended = 0;

    bool has_room() const { return started < ended + max_in_flight; }
    Transfer& next() const { return *transfers[started % max_in_flight]; }
    bool oldest_done() const { return ended < started && transfers[ended % max_in_flight]->done(); }
  };

  /// The first message to a peer. Only as much of the segment travels as is used.
  struct Header {
    CallInfo info;
    bool has_segment = false;
    alignas(64) std::array<std::byte, 32 << 10> segment;
  };

  /// A header on its way to or from a peer.
  struct Handshake {
    int peer = 0;
    bool incoming = false;
    bool pending = false;
    Header header;
    std::unique_ptr<Transfer> transfer;
  };

  Handshake* new_handshake(int peer, bool incoming);
  void send_handshake(int peer, const Send* first = nullptr);
  void expect_handshake(int peer);
  const std::byte* take_header_segment(int peer);
  void check_handshakes();
  void start_sends();
  void start_receives();
  bool apply_receive();
  bool apply(const Receive& receive, const std::byte* from);
  std::span<std::byte> bytes_of(Range range) const;
  std::size_t message_bytes(Range range, bool compressed) const;
  std::byte* buffer_for(std::size_t message, std::byte* buffers) const;

  Job& job_;
  Adder* adder_;
  bool adding_ = false;
  CallInfo info_;
  std::byte* data_ = nullptr;
  DType dtype_ = DType::u8;
  std::size_t element_bytes_ = 0;
  Schedule schedule_;
  /// Receives the segments that are to be added. It outlives the transfers that write to it.
  Buffer scratch_;
  /// Holds the compressed segments that are being sent.
  Buffer compressed_;
  /// The buffer that receives each segment in flight, or null if it is received in place.
  std::array<const std::byte*, max_in_flight> destinations_{};
  Direction out_;
  Direction in_;
  /// They are held by pointer, since a transport writes into them while the vector grows.
  std::vector<std::unique_ptr<Handshake>> handshakes_;
  std::size_t handshakes_used_ = 0;
  std::size_t handshakes_ended_ = 0;
  bool peers_agree_ = false;
  bool finished_ = true;
};

}  // namespace lockstep::collectives
