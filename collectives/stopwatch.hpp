#pragma once

#include <chrono>

namespace lockstep::collectives {

/// Adds up the time in which at least one start has had no stop.
class Stopwatch {
 public:
  /// Runs it for a scope.
  class Lap {
   public:
    explicit Lap(Stopwatch& watch) : watch_(watch) { watch.start(); }
    ~Lap() { watch_.stop(); }
    Lap(const Lap&) = delete;
    Lap& operator=(const Lap&) = delete;

   private:
    Stopwatch& watch_;
  };

  void start() {
    if (starts_++ == 0) since_ = Clock::now();
  }
  void stop() {
    if (--starts_ == 0) total_ += Clock::now() - since_;
  }
  std::chrono::nanoseconds total() const { return total_; }

 private:
  using Clock = std::chrono::steady_clock;

  int starts_ = 0;
  Clock::time_point since_;
  std::chrono::nanoseconds total_{};
};

}  // namespace lockstep::collectives
