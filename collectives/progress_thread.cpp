#include "collectives/progress_thread.hpp"

#include <chrono>
#include <utility>

#include "collectives/patience.hpp"

namespace lockstep::collectives {
namespace {

/// After this long without news the thread naps for as long, in case it shares a core after all.
constexpr std::chrono::microseconds nap(50);

}  // namespace

ProgressThread::Turn::Turn(ProgressThread* thread) : thread_(thread) {
  if (thread == nullptr) return;
  thread->turn_wanted_ = true;
  lock_ = std::unique_lock(thread->mutex_);
  thread->turn_wanted_ = false;
  if (thread->failure_) std::rethrow_exception(thread->failure_);
}

ProgressThread::Turn::~Turn() {
  if (thread_ == nullptr || !leaves_work_) return;
  thread_->has_work_ = true;
  lock_.unlock();
  thread_->wake_.notify_one();
}

ProgressThread::ProgressThread(std::function<Headway()> advance)
    : advance_(std::move(advance)), thread_([this] { run(); }) {}

ProgressThread::~ProgressThread() {
  turn_wanted_ = true;
  {
    const std::lock_guard lock(mutex_);
    stop_ = true;
    turn_wanted_ = false;
  }
  wake_.notify_one();
  thread_.join();
}

void ProgressThread::run() {
  for (Patience patience;;) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return has_work_ || stop_; });
    if (stop_) return;
    Headway headway = Headway::nothing_to_do;
    try {
      headway = advance_();
    } catch (...) {
      failure_ = std::current_exception();
      return;
    }
    has_work_ = headway != Headway::nothing_to_do;
    lock.unlock();

    if (headway != Headway::stuck) {
      patience.reset();
    } else if (patience.pause() > nap) {
      std::this_thread::sleep_for(nap);
    }
    while (turn_wanted_) std::this_thread::yield();
  }
}

}  // namespace lockstep::collectives
