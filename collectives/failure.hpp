// How a job fails: what each rank records of its progress, and how the reports of all ranks become
// one message that names the rank at fault.
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "collectives/call.hpp"
#include "core/blocking_call.hpp"

namespace lockstep::collectives {

/// How far a rank has come.
struct Status {
  /// The training step, which is negative outside training.
  std::int64_t step = -1;
  /// The collective that it started last. The sequence is 0 before the first.
  Call started;
  /// Whether it is inside a collective, and so not the one that holds the others up.
  bool waiting = false;
  /// Whether it is in a phase that never pauses, such as training, so that idleness is a stall.
  bool must_progress = false;
  /// The name of the BlockingCall that holds it up, if one does. `StatusBoard::read` fills it in.
  std::array<char, 48> blocked_in{};
};

/// Why a rank wants the job to end. A later enumerator explains more than an earlier one: a
/// transport often breaks only because a rank at its other end has an error.
enum class Cause : std::uint8_t { none, stall, blocked, timeout, transport, mismatch, error };

struct Failure {
  Cause cause = Cause::none;
  ExitCode code = ExitCode::failed;
  std::string text;
};

/// The state that a rank shares with its watchdog and its stall monitor.
class StatusBoard {
 public:
  void post(const Status& status) {
    const std::lock_guard lock(mutex_);
    status_ = status;
    thread_ = this_thread_id();
    mark_alive();
  }
  Status read() const;
  /// The error that the rank cannot report itself, because a destructor is blocked in a call.
  std::optional<Failure> unreported_error() const;
  /// The thread that posted last, which is the rank's own.
  pid_t thread() const {
    const std::lock_guard lock(mutex_);
    return thread_;
  }

  void set_timeout(std::chrono::milliseconds timeout) { timeout_ = timeout; }
  std::chrono::milliseconds timeout() const { return timeout_; }

  void set_heartbeat_timeout(std::chrono::milliseconds timeout) { heartbeat_timeout_ = timeout; }
  std::chrono::milliseconds heartbeat_timeout() const { return heartbeat_timeout_; }

  /// Says that a collective has received data.
  void mark_moved() { moved_.store(true, std::memory_order_relaxed); }
  /// Whether `mark_moved` was called since the last call of this.
  bool take_moved() { return moved_.exchange(false, std::memory_order_relaxed); }

  /// Sets what saves this rank's work if another rank is lost, and returns a sentence about that.
  /// It waits for a rescue that is under way.
  void set_rescue(std::function<std::string()> rescue) {
    const std::lock_guard lock(rescue_mutex_);
    rescue_ = std::move(rescue);
  }
  std::string rescue() {
    const std::lock_guard lock(rescue_mutex_);
    return rescue_ ? rescue_() : "";
  }
  /// Says that some rank of the failed job is still saving its work.
  void mark_rescuing() { ++rescue_marks_; }
  /// Sleeps until that much time has passed without a call of `mark_rescuing`.
  void outlast_rescue(std::chrono::seconds quiet) const;

  /// Says that this rank has not stalled.
  void mark_alive() { alive_.store(true, std::memory_order_relaxed); }
  /// Whether `mark_alive` was called since the last call of this.
  bool take_alive() { return alive_.exchange(false, std::memory_order_relaxed); }

  /// Restarts the timeout of this rank's wait, since another rank is held up for a good reason.
  void extend_wait() {
    extended_.store(true, std::memory_order_relaxed);
    call_extended_.store(true, std::memory_order_relaxed);
  }
  /// Whether `extend_wait` was called since the last call of this.
  bool take_extension() { return extended_.exchange(false, std::memory_order_relaxed); }
  /// The same for the stall monitor, which times the rank's blocking calls.
  bool take_call_extension() { return call_extended_.exchange(false, std::memory_order_relaxed); }

 private:
  std::optional<BlockingCall::Info> blocking_call() const;

  mutable std::mutex mutex_;
  Status status_;
  pid_t thread_ = 0;
  std::atomic<std::chrono::milliseconds> timeout_ = CommunicatorOptions{}.timeout;
  std::atomic<std::chrono::milliseconds> heartbeat_timeout_ =
      CommunicatorOptions{}.heartbeat_timeout;
  std::mutex rescue_mutex_;
  std::function<std::string()> rescue_;
  std::atomic<int> rescue_marks_ = 0;
  std::atomic<bool> moved_ = false;
  std::atomic<bool> alive_ = false;
  std::atomic<bool> extended_ = false;
  std::atomic<bool> call_extended_ = false;
};

/// What is known of a rank when the job ends.
struct Report {
  bool answered = false;
  Status status;
  Failure failure;
  /// Whether a neighbour has found its heartbeats stopped, so that no answer is waited for.
  bool lost = false;
};

/// Such as "all_reduce (sum) of 1,024 f32".
std::string describe(const Call& call);

/// Shows both sides of two calls that differ, in the same words on either side.
Failure mismatched(const CallInfo& ours, const CallInfo& theirs,
                   std::span<const std::string> hosts);

/// Says that a rank has waited too long in `call`. `diagnose` adds which rank it waited for.
Failure timed_out(const Call& call, std::chrono::milliseconds timeout);
/// Says the same of a wait outside any numbered collective, such as "for its device".
Failure timed_out(std::string_view where, std::chrono::milliseconds timeout);

/// Says that a neighbour's heartbeats have stopped. `diagnose` adds which ranks are silent.
Failure missed_heartbeats(std::chrono::milliseconds timeout);
/// Says that a neighbour fell silent as mpirun began to end the job. It names no rank: mpirun does,
/// and in such haste a living rank may seem silent too.
Failure launcher_is_ending();

/// Says that a rank has done nothing at all for this long, outside any collective.
Failure asleep(std::chrono::milliseconds timeout);
/// Says that a BlockingCall of that name has not returned for this long.
Failure blocked_too_long(std::string_view call, std::chrono::milliseconds timeout);

/// Derives the job's one message and exit code from the reports of all ranks.
Failure diagnose(std::span<const Report> reports, std::span<const std::string> hosts);

/// Writes the message to stderr, after the program's name, and flushes what is still buffered.
void print_failure(const Failure& failure);
/// Prints the failure, and ends this process. The launcher, if there is one, then ends the rest.
[[noreturn]] void end_process(const Failure& failure);

}  // namespace lockstep::collectives
