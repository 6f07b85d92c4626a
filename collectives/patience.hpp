#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace lockstep::collectives {

/// Paces a loop that polls. It spins while an answer may be moments away, then offers the core to
/// any rank that shares it, and in the end sleeps, for a small part of the time already waited.
class Patience {
 public:
  using Clock = std::chrono::steady_clock;

  /// Something has moved, so the wait starts anew.
  void reset() {
    idle_ = false;
    waited_ = {};
  }

  /// For how long nothing has moved.
  Clock::duration waited() const { return waited_; }

  /// Nothing has moved. Pauses, and returns for how long nothing has.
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

}  // namespace lockstep::collectives
