#include "collectives/progress.hpp"

#include <algorithm>
#include <chrono>
#include <functional>
#include <utility>

namespace lockstep::collectives {
namespace {

constexpr std::uint64_t heartbeat_tag = 0;

/// After this long without progress the thread sleeps for as long, in case it shares a core.
constexpr std::chrono::microseconds progress_sleep(50);

}  // namespace

void Heartbeat::send_if_due(std::uint64_t sequence, std::chrono::milliseconds interval) {
  // A transport may need these calls to get a message out.
  for (auto& send : sends_) {
    if (send && send->done()) send.reset();
  }
  if (std::ranges::all_of(sends_, std::logical_not())) sends_.clear();

  const Clock::time_point now = Clock::now();
  if (std::exchange(sequence_, sequence) != sequence) since_ = now;
  if (std::chrono::floor<std::chrono::milliseconds>(now - since_) <= interval) return;
  since_ = now;
  sends_.resize(job_.hosts().size());
  for (int rank = 0; auto& send : sends_) {
    if (!send && rank != job_.rank()) {
      send = job_.transport().make_transfer();
      send->send(rank, heartbeat_tag, {});
    }
    ++rank;
  }
}

bool Heartbeat::received() {
  if (!receive_) return false;
  if (!std::exchange(listening_, true)) receive_->receive(Transfer::anyone, heartbeat_tag, {});
  bool any = false;
  for (; receive_->done(); any = true) receive_->receive(Transfer::anyone, heartbeat_tag, {});
  return any;
}

void Heartbeat::stop() {
  sends_.clear();
  receive_.reset();
}

ProgressThread::Lock::Lock(ProgressThread* thread) : thread_(thread) {
  if (thread == nullptr) return;
  thread->lock_wanted_ = true;
  lock_ = std::unique_lock(thread->mutex_);
  thread->lock_wanted_ = false;
  if (thread->failure_) std::rethrow_exception(thread->failure_);
}

ProgressThread::Lock::~Lock() {
  if (thread_ == nullptr || !wakes_) return;
  thread_->has_work_ = true;
  lock_.unlock();
  thread_->wake_.notify_one();
}

ProgressThread::ProgressThread(std::function<PollResult()> advance)
    : advance_(std::move(advance)), thread_([this] { run(); }) {}

ProgressThread::~ProgressThread() {
  lock_wanted_ = true;
  {
    const std::lock_guard lock(mutex_);
    stop_ = true;
    lock_wanted_ = false;
  }
  wake_.notify_one();
  thread_.join();
}

void ProgressThread::run() {
  for (Backoff backoff;;) {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return has_work_ || stop_; });
    if (stop_) return;
    PollResult result = PollResult::nothing_to_do;
    try {
      result = advance_();
    } catch (...) {
      failure_ = std::current_exception();
      return;
    }
    has_work_ = result != PollResult::nothing_to_do;
    lock.unlock();

    if (result != PollResult::stuck) {
      backoff.reset();
    } else if (backoff.pause() > progress_sleep) {
      std::this_thread::sleep_for(progress_sleep);
    }
    while (lock_wanted_) std::this_thread::yield();
  }
}

}  // namespace lockstep::collectives
