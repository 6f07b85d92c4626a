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

Activity::Clock::duration Activity::idle_for() {
  const Clock::time_point now = Clock::now();
  if (now - counted_at_ < 1s) return idle_;
  const Counters counted = count();
  const bool worked = counted.processor - counted_.processor >= least_processor_time ||
                      counted.bytes_moved - counted_.bytes_moved >= least_bytes_moved ||
                      counted.bytes_fetched - counted_.bytes_fetched >= least_bytes_fetched ||
                      counted.progress_notes != counted_.progress_notes || BoundedWait::any();
  idle_ = worked ? 0s : idle_ + std::min<Clock::duration>(now - counted_at_, 1500ms);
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

struct StallMonitor::RankStates {
  bool alive = false;
  /// The shortest timeout among the ranks that must make progress, if any must.
  std::optional<std::chrono::milliseconds> timeout;
};

StallMonitor::StallMonitor(std::span<StatusBoard> boards, Actions actions)
    : boards_(boards),
      actions_(std::move(actions)),
      thread_([this](const std::stop_token& end) { watch(end); }) {
  const std::lock_guard lock(monitors().mutex);
  monitors().all.push_back(this);
}

StallMonitor::~StallMonitor() {
  const std::lock_guard lock(monitors().mutex);
  std::erase(monitors().all, this);
}

void StallMonitor::watch_outside_jobs(std::chrono::milliseconds timeout) {
  // It is never destroyed, since calls may come while the program exits.
  [[maybe_unused]] static const StallMonitor* const monitor = [timeout] {
    const auto end = [](const Failure& failure, const StatusBoard* /*board*/) {
      end_process({failure.cause, failure.code,
                   fmt::format("a thread on {} {}.\nCheck the GPU with nvidia-smi.", host_name(),
                               failure.text)});
    };
    auto* const board = new StatusBoard;
    board->set_timeout(timeout);
    const auto* const made = new StallMonitor({board, 1}, {end, [] {}});
    // As the oldest, it gives way to every job.
    const std::lock_guard lock(monitors().mutex);
    std::erase(monitors().all, made);
    monitors().all.insert(monitors().all.begin(), made);
    return made;
  }();
}

void StallMonitor::watch(const std::stop_token& end) {
  std::unique_lock lock(mutex_);
  Activity activity = Activity::of_process();
  std::vector<TimedCall> calls;
  while (!pause_.wait_for(lock, end, poll_interval, [&] { return end.stop_requested(); })) {
    const auto [alive, timeout] = poll_ranks();
    const bool blocked = output_is_blocked() || BoundedWait::any();
    if (blocked) actions_.on_waiting();

    update_calls(calls, blocked);
    for (auto& [call, board, io] : calls) {
      if (is_stall(io.idle_for(), board->timeout())) {
        return end_job(blocked_too_long(call.name, board->timeout()), board);
      }
    }

    // A call that sleeps is not taken for a stall, since its own deadline gives the better message.
    const Activity::Clock::duration idle = activity.idle_for();
    if (alive || blocked || !timeout || !calls.empty()) {
      activity.wake();
    } else if (is_stall(idle, expired_ ? 0ms : *timeout)) {
      return end_job(asleep(*timeout), nullptr);
    }
  }
}

/// The board of the rank that answers for a thread's calls, or null if another monitor has it. A
/// rank on that thread goes first, then one that is at work, and then one of the latest job.
StatusBoard* StallMonitor::board_for(pid_t thread) const {
  const std::lock_guard lock(monitors().mutex);
  StatusBoard* found = nullptr;
  std::pair<bool, bool> best;
  for (const StallMonitor* const monitor : monitors().all) {
    for (StatusBoard& board : monitor->boards_) {
      const std::pair claim(board.thread() == thread, board.read().must_progress);
      if (claim < best) continue;
      best = claim;
      found = monitor == this ? &board : nullptr;
    }
  }
  return found;
}

/// Makes `calls` those that this monitor's ranks are in now. One that goes on keeps its time.
void StallMonitor::update_calls(std::vector<TimedCall>& calls, bool extended) const {
  for (StatusBoard& board : boards_) extended |= board.take_call_extension();
  const std::vector<TimedCall> earlier = std::exchange(calls, {});
  for (const BlockingCall::Info& call : BlockingCall::older_than(100ms)) {
    StatusBoard* const board = board_for(call.thread);
    if (board == nullptr) continue;
    const auto known = std::ranges::find(earlier, call, &TimedCall::call);
    const bool goes_on = known != earlier.end() && !extended;
    calls.push_back({call, board, goes_on ? known->io : Activity::io_of(call.thread)});
  }
}

void StallMonitor::end_job(const Failure& failure, const StatusBoard* board) const {
  // The boards last until the process ends, since the destructor waits for `on_stall`.
  std::thread([&first = boards_.front()] {
    first.outlast_rescue(time_to_end);
    std::_Exit(static_cast<int>(ExitCode::failed));
  }).detach();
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
