// Notices a rank that is dead or cut off, long before the timeout of a collective would.
//
// Each rank sends heartbeats to the two ranks beside it, so the cost does not grow with the job.
// Every gap in that ring has a living rank at its edge. The heartbeats come from the watchdog's
// thread, so they say that a process runs and can be reached, however slow its work is.
#pragma once

#include <chrono>
#include <cstddef>
#include <memory>
#include <vector>

#include "collectives/job.hpp"

namespace lockstep::collectives {

class FailureDetector {
 public:
  using Clock = std::chrono::steady_clock;

  /// Once the launcher has begun to end the job, a neighbour has only this long to answer.
  static constexpr std::chrono::milliseconds limit_after_warning{400};

  /// What the rank has learnt since the last poll.
  struct News {
    Clock::time_point now;
    /// How long a neighbour may be silent.
    std::chrono::milliseconds limit{};
    /// Whether a collective has moved data. On a slow link, heartbeats queue behind that.
    bool data_moved = false;
    /// Whether the launcher has given the signal that precedes its SIGKILL.
    bool warned = false;
  };

  /// The transport must outlive it.
  FailureDetector(Transport& transport, int rank, int ranks, Clock::time_point now);

  /// Sends and receives heartbeats, and returns the neighbours that have been silent for too long.
  /// Call it at least ten times a second. It allocates nothing while all is well.
  std::vector<int> poll(const News& news);
  /// Whether the launcher's warning is in force.
  bool is_warned() const { return awake_ < warned_until_; }

 private:
  struct Neighbour {
    int rank = 0;
    std::unique_ptr<Transfer> outbox;
    std::unique_ptr<Transfer> inbox;
    std::byte received{};
    bool sending = false;
    bool listening = false;
    bool wants_answer = false;
    Clock::duration heard_at{};
    Clock::duration sent_at{};
  };

  void keep_time(const News& news);
  void exchange(Neighbour& neighbour, Clock::duration interval);

  std::vector<Neighbour> neighbours_;
  Clock::time_point polled_at_;
  /// The time for which this thread has been running. All other times are on this clock.
  Clock::duration awake_{};
  Clock::duration moved_at_{};
  Clock::duration warned_until_{};
  Clock::duration ignores_warnings_until_{};
};

}  // namespace lockstep::collectives
