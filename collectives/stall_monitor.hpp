#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <span>
#include <stop_token>
#include <thread>

#include "collectives/status.hpp"

namespace lockstep::collectives {

/// A thread that notices a stall which no other rank waits on: that of a lone rank, or of all ranks
/// on one file system. A process has stalled if one of its ranks is on duty, and for that rank's
/// timeout no rank of it has advanced or waited for another, and it has shown no `Activity`.
///
/// A process may be in several jobs, as when it runs ranks as threads. The monitor of the latest
/// then watches for all.
class StallMonitor {
 public:
  struct Actions {
    /// Ends the job. If that takes too long, the monitor ends the process.
    std::function<void(const Complaint&)> on_stall;
    /// Called each second in which nobody reads the process's output, as under a pager. That is no
    /// stall, so the ranks that wait for this process should go on waiting.
    std::function<void()> on_blocked_output;
  };

  /// The boards are those of a job's ranks in this process, and must outlive the monitor.
  StallMonitor(std::span<StatusBoard> boards, Actions actions);
  ~StallMonitor();
  StallMonitor(const StallMonitor&) = delete;
  StallMonitor& operator=(const StallMonitor&) = delete;

  /// Says that the timeout has already passed, so that a stall need not last that long again.
  void expire() { expired_ = true; }

 private:
  struct Findings;

  void watch(const std::stop_token& end);
  Findings look_at_ranks() const;

  std::span<StatusBoard> boards_;
  Actions actions_;
  std::atomic<bool> expired_ = false;
  std::mutex mutex_;
  std::condition_variable_any pause_;
  std::jthread thread_;
};

}  // namespace lockstep::collectives
