#include "collectives/activity.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cinttypes>
#include <cstdio>

#include <fcntl.h>
#include <fmt/core.h>
#include <pthread.h>
#include <unistd.h>

#include "core/fail.hpp"

namespace lockstep::collectives {
namespace {

using namespace std::chrono_literals;

// What a second of work takes at least. A stalled process still uses a little, for the watchdog,
// the heartbeat of a run's lock and MPI's own threads.
constexpr auto least_processor_time = 20ms;
constexpr std::int64_t least_bytes_moved = 2 << 10;
constexpr std::int64_t least_bytes_fetched = 64 << 10;

std::atomic<std::uint64_t> progress_notes = 0;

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
                      counted.progress_notes != counted_.progress_notes;
  idle_ = worked ? 0s : idle_ + std::min<Clock::duration>(now - counted_at_, 1500ms);
  counted_ = counted;
  counted_at_ = now;
  return idle_;
}

/// What the kernel does not tell, as of a thread that has ended, stays at 0.
Activity::Counters Activity::count() const {
  Counters counted{.progress_notes = progress_notes};
  if (timespec used{}; clock_gettime(clock_, &used) == 0) {
    counted.processor = std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
  }
  std::array<char, 64> path{"/proc/self/io"};
  if (thread_ != 0) fmt::format_to(path.data(), "/proc/self/task/{}/io", thread_);
  // Not fopen, which would wait for any thread that is stuck while it flushes all streams.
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

}  // namespace lockstep::collectives
