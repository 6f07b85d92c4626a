#pragma once

#include <chrono>
#include <cstdint>
#include <ctime>

#include <sys/types.h>

namespace lockstep::collectives {

/// Says that this process's work has advanced, though it may take neither processor time nor I/O.
void note_progress();

/// Tells slow work from none, by the processor time and the I/O that the kernel counts for it.
class Activity {
 public:
  using Clock = std::chrono::steady_clock;

  static Activity of_process();
  /// Any thread may then ask about the calling one.
  static Activity of_this_thread();

  /// For how long it has been idle, in steps of a second. Call it at least that often: a longer
  /// gap means that the process was suspended, and does not count. It allocates nothing.
  Clock::duration idle_for();
  /// Starts that time anew.
  void wake() { idle_ = {}; }

 private:
  struct Counters {
    std::chrono::nanoseconds processor{};
    /// By system calls, from any kind of file.
    std::int64_t bytes_moved = 0;
    /// From storage, which includes the pages of mapped files.
    std::int64_t bytes_fetched = 0;
    std::uint64_t progress_notes = 0;
  };

  Activity(clockid_t clock, pid_t thread) : clock_(clock), thread_(thread) {}
  Counters count() const;

  clockid_t clock_;
  /// 0 for the whole process.
  pid_t thread_;
  Counters counted_ = count();
  Clock::time_point counted_at_ = Clock::now();
  Clock::duration idle_{};
};

/// Whether idleness that has lasted this long is a stall. There is a margin, so that a rank which
/// waits for this one complains first.
bool is_stall(Activity::Clock::duration idle, std::chrono::milliseconds timeout);

}  // namespace lockstep::collectives
