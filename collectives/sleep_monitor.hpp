#pragma once

#include <algorithm>
#include <chrono>
#include <ctime>

#include "collectives/status.hpp"

namespace lockstep::collectives {

/// Notices a stall that no other rank waits on, as when one file system hangs for all. Slow work is
/// told from none by the processor time that it takes.
class SleepMonitor {
 public:
  using Clock = std::chrono::steady_clock;

  /// The rank has shown a sign of life.
  void wake() { slept_ = {}; }

  /// Called several times a second. Whether the process has lain idle in a training step, and in no
  /// collective, for so long that any rank that waited for it would have complained.
  bool overslept(const Status& status, std::chrono::milliseconds timeout) {
    using namespace std::chrono_literals;
    const Clock::time_point now = Clock::now();
    const std::clock_t used = std::clock();
    const std::chrono::duration<double> worked(static_cast<double>(used - used_) / CLOCKS_PER_SEC);
    // A long gap means that the job was suspended.
    const auto passed = std::min<Clock::duration>(now - looked_, 1s);
    const bool moved = status.step != seen_.step || status.started != seen_.started;
    slept_ += passed;
    if (moved || status.step < 0 || status.waiting || worked > passed / 20) wake();
    looked_ = now;
    used_ = used;
    seen_ = status;
    return std::chrono::floor<std::chrono::milliseconds>(slept_) - 3s > timeout;
  }

 private:
  Clock::time_point looked_;
  std::clock_t used_ = 0;
  Status seen_;
  Clock::duration slept_{};
};

}  // namespace lockstep::collectives
