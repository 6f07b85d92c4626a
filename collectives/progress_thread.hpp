#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

namespace lockstep::collectives {

/// What came of advancing the started collectives.
enum class Headway : std::uint8_t { nothing_to_do, stuck, moved };

/// Advances a rank's collectives while its own thread computes, and sleeps while there are none.
class ProgressThread {
 public:
  /// Keeps the thread out while the rank's own works on the collectives.
  class Turn {
   public:
    /// `thread` may be null. It throws what the thread has caught.
    explicit Turn(ProgressThread* thread);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();
    /// Has the thread look for work once this turn is over.
    void leave_work() { leaves_work_ = true; }

   private:
    ProgressThread* thread_;
    std::unique_lock<std::mutex> lock_;
    bool leaves_work_ = false;
  };

  explicit ProgressThread(std::function<Headway()> advance);
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;
  ~ProgressThread();

 private:
  void run();

  std::function<Headway()> advance_;
  std::mutex mutex_;
  std::condition_variable wake_;
  /// A mutex is not fair, so the thread stands back while this is set.
  std::atomic<bool> turn_wanted_ = false;
  bool has_work_ = true;
  bool stop_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace lockstep::collectives
