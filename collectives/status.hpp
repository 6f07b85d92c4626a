// What a rank can tell the others about itself when a job goes wrong.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>

#include "collectives/call.hpp"

namespace lockstep::collectives {

/// How far a rank has come.
struct Status {
  /// Negative outside training.
  std::int64_t step = -1;
  /// The collective that it started last. The sequence is 0 before the first.
  Call started;
  /// Whether it is inside a collective, and so not the one that holds the others up.
  bool waiting = false;
  /// Whether it is at work that never pauses, so that to do nothing is to stall.
  bool on_duty = false;
};

/// Where a rank and its watchdog leave word for each other.
class StatusBoard {
 public:
  void post(const Status& status) {
    const std::lock_guard lock(mutex_);
    status_ = status;
    give_sign_of_life();
  }
  Status read() const {
    const std::lock_guard lock(mutex_);
    return status_;
  }

  void set_timeout(std::chrono::milliseconds timeout) { timeout_ = timeout; }
  std::chrono::milliseconds timeout() const { return timeout_; }

  /// Says that this rank has not stalled.
  void give_sign_of_life() { alive_.store(true, std::memory_order_relaxed); }
  /// Whether it has since the last call.
  bool take_sign_of_life() { return alive_.exchange(false, std::memory_order_relaxed); }

  /// Asks this rank to count its timeout anew, since another is held up for a good reason.
  void extend_wait() { extended_.store(true, std::memory_order_relaxed); }
  /// Whether it has been asked since the last call.
  bool take_extension() { return extended_.exchange(false, std::memory_order_relaxed); }

 private:
  mutable std::mutex mutex_;
  Status status_;
  std::atomic<std::chrono::milliseconds> timeout_ = CommunicatorOptions{}.timeout;
  std::atomic<bool> alive_ = false;
  std::atomic<bool> extended_ = false;
};

/// Why a rank wants the job to end. A later enumerator explains more than an earlier one: a
/// transport often breaks only because a rank at its other end has an error.
enum class Cause : std::uint8_t { none, asleep, timeout, transport, mismatch, error };

struct Complaint {
  Cause cause = Cause::none;
  ExitCode code = ExitCode::failed;
  std::string text;
};

/// What is known of a rank when the job ends.
struct Report {
  bool answered = false;
  Status status;
  Complaint complaint;
};

}  // namespace lockstep::collectives
