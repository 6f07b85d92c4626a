#include "collectives/stall_monitor.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <poll.h>
#include <unistd.h>

#include "collectives/activity.hpp"
#include "collectives/verdict.hpp"

namespace lockstep::collectives {
namespace {

using namespace std::chrono_literals;

constexpr auto between_looks = 1s;
/// The last message may itself be stuck, on the file system that caused the stall.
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

struct StallMonitor::Findings {
  bool alive = false;
  /// The shortest of the ranks that are on duty, if any is.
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

void StallMonitor::watch(const std::stop_token& end) {
  std::unique_lock lock(mutex_);
  Activity activity = Activity::of_process();
  while (!pause_.wait_for(lock, end, between_looks, [&] { return end.stop_requested(); })) {
    const auto [alive, timeout] = look_at_ranks();
    const bool blocked = output_is_blocked();
    if (blocked) actions_.on_blocked_output();
    const Activity::Clock::duration idle = activity.idle_for();
    if (alive || blocked || !timeout) {
      activity.wake();
    } else if (is_stall(idle, expired_ ? 0ms : *timeout)) {
      std::thread([] {
        std::this_thread::sleep_for(time_to_end);
        std::_Exit(static_cast<int>(ExitCode::failed));
      }).detach();
      return actions_.on_stall(asleep(*timeout));
    }
  }
}

StallMonitor::Findings StallMonitor::look_at_ranks() const {
  const std::lock_guard lock(monitors().mutex);
  const std::vector<const StallMonitor*>& all = monitors().all;
  Findings found;
  if (all.empty() || all.back() != this) return found;
  for (const StallMonitor* const monitor : all) {
    for (StatusBoard& board : monitor->boards_) {
      if (board.take_sign_of_life()) found.alive = true;
      if (!board.read().on_duty) continue;
      found.timeout = std::min(found.timeout.value_or(board.timeout()), board.timeout());
    }
  }
  return found;
}

}  // namespace lockstep::collectives
