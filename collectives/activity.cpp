#include "collectives/activity.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include "collectives/failure.hpp"
#include "collectives/job.hpp"
#include "core/bounded_wait.hpp"
#include "core/fail.hpp"

namespace lockstep::collectives {
namespace {

using namespace std::chrono_literals;

// A second counts as work if it uses at least one of these amounts. A stalled process still uses a
// little, for the watchdog, the heartbeat of a run's lock and MPI's own threads.
constexpr auto least_processor_time = 20ms;
constexpr std::int64_t least_bytes_moved = 2 << 10;
constexpr std::int64_t least_bytes_fetched = 64 << 10;

std::atomic<std::uint64_t> progress_notes = 0;

constexpr auto poll_interval = 1s;
/// Printing the last message may hang too, on the file system that caused the stall.
constexpr auto time_to_end = 20s;

/// The monitors of this process, oldest first.
struct Monitors {
  std::mutex mutex;
  std::vector<const StallMonitor*> all;
};

/// It is never destroyed, since a program may exit while a job exists.
Monitors& monitors() {
  static auto* const instance = new Monitors;
  return *instance;
}

/// Whether a write would wait for a pipe's reader, or for a terminal that Ctrl-S has stopped.
bool output_is_blocked() {
  std::array streams{pollfd{STDOUT_FILENO, POLLOUT}, pollfd{STDERR_FILENO, POLLOUT}};
  const int ready = poll(streams.data(), streams.size(), 0);
  return ready >= 0 && ready < std::ssize(streams);
}

}  // namespace

void note_progress() {
  ++progress_notes;
}

Activity Activity::of_process() {
  return {CLOCK_PROCESS_CPUTIME_ID, 0};
}

Activity Activity::of_this_thread() {
  clockid_t clock{};
  if (pthread_getcpuclockid(pthread_self(), &clock) != 0) fail("a thread has no processor clock");
  return {clock, gettid()};
}

Activity::Clock::duration Activity::idle_for(Clock::time_point now) {
  if (now - counted_at_ < 1s) return idle_;
  const Counters counted = count();
  worked_ = counted.processor - counted_.processor >= least_processor_time ||
            counted.bytes_moved - counted_.bytes_moved >= least_bytes_moved ||
            counted.bytes_fetched - counted_.bytes_fetched >= least_bytes_fetched ||
            counted.progress_notes != counted_.progress_notes || BoundedWait::any();
  idle_ = worked_ ? 0s : idle_ + std::min<Clock::duration>(now - counted_at_, 1500ms);
  counted_ = counted;
  counted_at_ = now;
  return idle_;
}

/// A counter that the kernel does not provide, as for a thread that has ended, stays at 0.
Activity::Counters Activity::count() const {
  Counters counted{.progress_notes = progress_notes};
  if (timespec used{}; clock_ && clock_gettime(*clock_, &used) == 0) {
    counted.processor = std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
  }
  std::array<char, 64> path{"/proc/self/io"};
  if (thread_ != 0) fmt::format_to(path.data(), "/proc/self/task/{}/io", thread_);
  // fopen would wait for any thread that is stuck while it flushes all streams.
  const int file = open(path.data(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return counted;
  std::array<char, 256> text{};
  std::int64_t bytes_read = 0;
  std::int64_t bytes_written = 0;
  if (read(file, text.data(), text.size() - 1) > 0 &&
      std::sscanf(text.data(),
                  "rchar: %" SCNd64 " wchar: %" SCNd64
                  " syscr: %*s syscw: %*s read_bytes: %" SCNd64,
                  &bytes_read, &bytes_written, &counted.bytes_fetched) == 3) {
    counted.bytes_moved = bytes_read + bytes_written;
  }
  close(file);
  return counted;
}

bool is_stall(Activity::Clock::duration idle, std::chrono::milliseconds timeout) {
  return std::chrono::floor<std::chrono::milliseconds>(idle) - 2s > timeout;
}

std::chrono::milliseconds CallTimer::timeout() const {
  return std::min(call_.limits.timeout, board_->timeout());
}

CallTimer::State CallTimer::poll(bool extended, Activity::Clock::time_point now) {
  // A driver that spins looks like a compiler, so there must be a cap.
  const bool may_be_compiling = now - call_.since < call_.limits.compile_time;
  if (!may_be_compiling) activity_.ignore_processor();
  const Activity::Clock::duration idle = activity_.idle_for(now);
  if (extended) activity_.wake();
  if (may_be_compiling && activity_.has_worked()) return State::compiling;
  return !extended && is_stall(idle, timeout()) ? State::overdue : State::in_time;
}

struct StallMonitor::RankStates {
  bool alive = false;
  /// The shortest timeout among the ranks that must make progress, if any must.
  std::optional<std::chrono::milliseconds> timeout;
};

StallMonitor::StallMonitor(std::span<StatusBoard> boards, Actions actions)
    : boards_(boards),
      actions_(std::move(actions)),
      backstop_([this](const std::stop_token& end) { back_up(end); }),
      thread_([this](const std::stop_token& end) { watch(end); }) {
  const std::lock_guard lock(monitors().mutex);
  monitors().all.push_back(this);
}

StallMonitor::~StallMonitor() {
  const std::lock_guard lock(monitors().mutex);
  std::erase(monitors().all, this);
}

/// Waits until the next poll, and returns false if the monitor ends first.
bool StallMonitor::pause(const std::stop_token& end) {
  std::unique_lock lock(mutex_);
  return !pause_.wait_for(lock, end, poll_interval, [&] { return end.stop_requested(); });
}

void StallMonitor::watch(const std::stop_token& end) {
  Activity activity = Activity::of_process();
  std::vector<CallTimer> timers;
  while (pause(end)) {
    const auto [alive, timeout] = poll_ranks();
    const bool blocked = output_is_blocked() || BoundedWait::any();
    if (blocked) actions_.on_waiting();

    bool extended = blocked;
    for (StatusBoard& board : boards_) extended |= board.take_call_extension();
    update_timers(timers);
    for (CallTimer& timer : timers) {
      const CallTimer::State state = timer.poll(extended);
      if (state == CallTimer::State::compiling) actions_.on_waiting();
      if (state != CallTimer::State::overdue) continue;
      const Failure overdue = blocked_too_long(timer.call().name, timer.timeout());
      return end_job(timer.board().unreported_error().value_or(overdue), &timer.board());
    }

    // A call that sleeps is not taken for a stall, since its own deadline gives the better message.
    const Activity::Clock::duration idle = activity.idle_for();
    if (alive || blocked || !timeout || !timers.empty()) {
      activity.wake();
    } else if (is_stall(idle, expired_ ? 0ms : *timeout)) {
      return end_job(asleep(*timeout), nullptr);
    }
  }
}

/// Ends the process if `on_stall` does not.
void StallMonitor::back_up(const std::stop_token& end) {
  while (pause(end)) {
    if (!ending_) continue;
    boards_.front().outlast_rescue(time_to_end);
    std::_Exit(static_cast<int>(ExitCode::failed));
  }
}

/// The board of the rank that answers for a thread's calls, or null if this monitor has none. That
/// is the rank on that thread, or else one that is at work, for which the thread may be loading
/// data. Among equals, the latest job's is taken.
const StatusBoard* StallMonitor::board_for(pid_t thread) const {
  const std::lock_guard lock(monitors().mutex);
  const StatusBoard* found = nullptr;
  std::pair best(false, true);
  for (const StallMonitor* const monitor : monitors().all) {
    for (const StatusBoard& board : monitor->boards_) {
      const std::pair claim(board.thread() == thread, board.read().must_progress);
      if (claim < best) continue;
      best = claim;
      found = monitor == this ? &board : nullptr;
    }
  }
  return found;
}

/// Keeps a timer for each call that this monitor's ranks are in now.
void StallMonitor::update_timers(std::vector<CallTimer>& timers) const {
  const std::vector<CallTimer> earlier = std::exchange(timers, {});
  for (const BlockingCall::Info& call : BlockingCall::older_than(100ms)) {
    const StatusBoard* const board = board_for(call.thread);
    if (board == nullptr) continue;
    const auto known = std::ranges::find(earlier, call, &CallTimer::call);
    timers.push_back(known != earlier.end() ? *known : CallTimer(call, *board));
  }
}

void StallMonitor::end_job(const Failure& failure, const StatusBoard* board) {
  ending_ = true;
  actions_.on_stall(failure, board);
}

StallMonitor::RankStates StallMonitor::poll_ranks() const {
  const std::lock_guard lock(monitors().mutex);
  const std::vector<const StallMonitor*>& all = monitors().all;
  RankStates found;
  if (all.empty() || all.back() != this) return found;
  for (const StallMonitor* const monitor : all) {
    for (StatusBoard& board : monitor->boards_) {
      if (board.take_alive()) found.alive = true;
      if (!board.read().must_progress) continue;
      found.timeout = std::min(found.timeout.value_or(board.timeout()), board.timeout());
    }
  }
  return found;
}

}  // namespace lockstep::collectives
