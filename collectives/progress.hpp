// How the engine waits and makes progress: the pace of its polling, the time that it has waited,
// heartbeats that hold the timeout off, and the thread that polls while the rank computes.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "collectives/job.hpp"

namespace lockstep::collectives {

/// Paces a loop that polls. It spins while an answer may be microseconds away, then yields the core
/// to any rank that shares it, and in the end sleeps for a small part of the time waited so far.
class Backoff {
 public:
  using Clock = std::chrono::steady_clock;

  /// Starts the wait anew, after progress.
  void reset() {
    idle_ = false;
    waited_ = {};
  }

  /// The time since the last progress.
  Clock::duration waited() const { return waited_; }

  /// Pauses after a poll without progress, and returns `waited()`.
  Clock::duration pause() {
    using namespace std::chrono_literals;
    const Clock::time_point now = Clock::now();
    // A long gap means that this process was suspended, which is not the fault of the others.
    if (idle_) waited_ += std::min<Clock::duration>(now - last_, 1s);
    idle_ = true;
    last_ = now;
    if (waited_ > 4ms) {
      std::this_thread::sleep_for(std::min<Clock::duration>(waited_ / 64, 1ms));
    } else if (waited_ > 5us) {
      std::this_thread::yield();
    }
    return waited_;
  }

 private:
  bool idle_ = false;
  Clock::time_point last_;
  Clock::duration waited_{};
};

/// Adds up the time between `start` and `stop`. Nested pairs count once.
class Stopwatch {
 public:
  /// Runs the stopwatch for as long as it exists.
  class Scope {
   public:
    explicit Scope(Stopwatch& watch) : watch_(watch) { watch.start(); }
    ~Scope() { watch_.stop(); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Stopwatch& watch_;
  };

  void start() {
    if (starts_++ == 0) since_ = Clock::now();
  }
  void stop() {
    if (--starts_ == 0) total_ += Clock::now() - since_;
  }
  std::chrono::nanoseconds total() const { return total_; }

 private:
  using Clock = std::chrono::steady_clock;

  int starts_ = 0;
  Clock::time_point since_;
  std::chrono::nanoseconds total_{};
};

/// Keeps the other ranks from timing out while this one is slow but at work. A heartbeat is an
/// empty message, with a tag that no collective has. It goes to the rank's `tree_neighbours`. Those
/// that wait pass it on, and those that are at work send their own.
class Heartbeat {
 public:
  explicit Heartbeat(Job& job);

  /// Sends a heartbeat if `interval` has passed both since the last one and since the first call
  /// after collective number `sequence`. So work that is quick enough sends nothing.
  /// Returns whether one was due.
  bool send_if_due(std::uint64_t sequence, std::chrono::milliseconds interval);
  /// Passes on the heartbeats that have arrived since the last call, and says whether any has.
  bool relay(std::chrono::milliseconds interval);
  /// Cancels the messages in flight.
  void stop() { neighbours_.clear(); }

 private:
  using Clock = std::chrono::steady_clock;

  struct Neighbour {
    int rank = 0;
    std::unique_ptr<Transfer> out;
    std::unique_ptr<Transfer> in;
    bool sending = false;
    bool listening = false;
    Clock::time_point sent_at;
  };

  void finish_sends();
  /// Sends to all neighbours but `source`, which may be null.
  void pass_on(const Neighbour* source, std::chrono::milliseconds interval);

  std::vector<Neighbour> neighbours_;
  /// No two ranks are more steps apart in the tree than this.
  int diameter_;
  std::uint64_t sequence_ = ~std::uint64_t{0};
  Clock::time_point since_;
};

/// The result of one poll of the started collectives.
enum class PollResult : std::uint8_t { nothing_to_do, stuck, moved };

/// Advances a rank's collectives while its own thread computes, and sleeps while there are none.
class ProgressThread {
 public:
  /// Pauses the progress thread while the rank's own thread works on the collectives.
  class Lock {
   public:
    /// `thread` may be null. This rethrows any exception that the progress thread has caught.
    explicit Lock(ProgressThread* thread);
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock();
    /// Makes the progress thread look for work once this lock is released.
    void wake_on_release() { wakes_ = true; }

   private:
    ProgressThread* thread_;
    std::unique_lock<std::mutex> lock_;
    bool wakes_ = false;
  };

  explicit ProgressThread(std::function<PollResult()> advance);
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;
  ~ProgressThread();

 private:
  void run();

  std::function<PollResult()> advance_;
  std::mutex mutex_;
  std::condition_variable wake_;
  /// A mutex is not fair, so the thread stands back while this is set.
  std::atomic<bool> lock_wanted_ = false;
  bool has_work_ = true;
  bool stop_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace lockstep::collectives
