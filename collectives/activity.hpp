// Detects a stalled process, or a call that does not return. No timeout of a collective can do that
// if no other rank waits for it.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <ctime>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <thread>
#include <vector>

#include <sys/types.h>

#include "collectives/failure.hpp"

namespace lockstep::collectives {

/// Says that this process's work has advanced, though it may take neither processor time nor I/O.
void note_progress();

/// Tells slow work from none, by the processor time and the I/O that the kernel counts for it.
class Activity {
 public:
  using Clock = std::chrono::steady_clock;

  static Activity of_process();
  /// Measures the calling thread. Any other thread may then query the result.
  static Activity of_this_thread();
  /// Measures a thread's I/O, and its processor time if it has a clock.
  static Activity of_thread(pid_t thread, std::optional<clockid_t> clock) {
    return {clock, thread};
  }

  /// Returns the time since the last work, in steps of a second, and allocates nothing. Call it
  /// every second: a longer gap means that the process was suspended, and does not count.
  Clock::duration idle_for(Clock::time_point now = Clock::now());
  /// Whether the last second that `idle_for` has measured had any work.
  bool has_worked() const { return worked_; }
  /// Sets the idle time back to zero.
  void wake() { idle_ = {}; }
  /// From now on, only I/O counts as work.
  void ignore_processor() { clock_.reset(); }

 private:
  struct Counters {
    std::chrono::nanoseconds processor{};
    /// The bytes that system calls have read and written, on any kind of file.
    std::int64_t bytes_moved = 0;
    /// The bytes that were fetched from storage, which include the pages of mapped files.
    std::int64_t bytes_fetched = 0;
    std::uint64_t progress_notes = 0;
  };

  Activity(std::optional<clockid_t> clock, pid_t thread) : clock_(clock), thread_(thread) {}
  Counters count() const;

  std::optional<clockid_t> clock_;
  /// The measured thread, or 0 for the whole process.
  pid_t thread_;
  Counters counted_ = count();
  Clock::time_point counted_at_ = Clock::now();
  Clock::duration idle_{};
  bool worked_ = false;
};

/// Whether this much idle time is a stall. It allows a margin, so that a rank which waits for this
/// one times out first.
bool is_stall(Activity::Clock::duration idle, std::chrono::milliseconds timeout);

/// Times one BlockingCall of a rank. The time restarts with each second in which the call's thread
/// does I/O, as to load a library, or compiles.
class CallTimer {
 public:
  enum class State : std::uint8_t { in_time, compiling, overdue };

  CallTimer(const BlockingCall::Info& call, const StatusBoard& board)
      : call_(call), board_(&board), activity_(Activity::of_thread(call.thread, call.clock)) {}

  const BlockingCall::Info& call() const { return call_; }
  const StatusBoard& board() const { return *board_; }
  std::chrono::milliseconds timeout() const;
  /// Call it every second. `extended` restarts the time.
  State poll(bool extended, Activity::Clock::time_point now = Activity::Clock::now());

 private:
  BlockingCall::Info call_;
  const StatusBoard* board_;
  Activity activity_;
};

/// A thread that detects a stall which no other rank waits on, as of a single rank, or of all ranks
/// on one file system. A process has stalled if one of its ranks `must_progress`, and for that
/// rank's timeout none of them has advanced or waited for another, and there was no `Activity`.
///
/// In any phase, it also ends the job if a BlockingCall of one of its ranks is overdue.
///
/// A process may be in several jobs, as when it runs ranks as threads. The monitor of the latest
/// then watches for the stalls of all.
class StallMonitor {
 public:
  struct Actions {
    /// Ends the job, and never returns. If it takes too long, the monitor ends the process. `board`
    /// is that of the rank whose call is blocked, or null if the whole process has stalled.
    std::function<void(const Failure&, const StatusBoard* board)> on_stall;
    /// Called each second in which nobody reads the process's output, as under a pager, or it is in
    /// a BoundedWait, or a call compiles. That is no stall, so the ranks that wait for this process
    /// should go on waiting.
    std::function<void()> on_waiting;
  };

  /// The boards are those of a job's ranks in this process, and must outlive the monitor.
  StallMonitor(std::span<StatusBoard> boards, Actions actions);
  ~StallMonitor();
  StallMonitor(const StallMonitor&) = delete;
  StallMonitor& operator=(const StallMonitor&) = delete;

  /// Says that the timeout has already passed, so that a stall need not last that long again.
  void expire() { expired_ = true; }

 private:
  struct RankStates;

  bool pause(const std::stop_token& end);
  void watch(const std::stop_token& end);
  void back_up(const std::stop_token& end);
  RankStates poll_ranks() const;
  const StatusBoard* board_for(pid_t thread) const;
  void update_timers(std::vector<CallTimer>& timers) const;
  void end_job(const Failure& failure, const StatusBoard* board);

  std::span<StatusBoard> boards_;
  Actions actions_;
  std::atomic<bool> expired_ = false;
  std::atomic<bool> ending_ = false;
  std::mutex mutex_;
  std::condition_variable_any pause_;
  /// It exists from the start, since no thread can be created while a `dlopen` hangs.
  std::jthread backstop_;
  std::jthread thread_;
};

}  // namespace lockstep::collectives
