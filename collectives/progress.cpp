#include "collectives/progress.hpp"

#include <bit>
#include <chrono>
#include <functional>
#include <utility>

#include "collectives/schedule.hpp"

namespace lockstep::collectives {
namespace {

constexpr std::uint64_t heartbeat_tag = 0;

/// After this long without progress the thread sleeps for as long, in case it shares a core.
constexpr std::chrono::microseconds progress_sleep(50);

}  // namespace

Heartbeat::Heartbeat(Job& job)
    : diameter_(2 * static_cast<int>(std::bit_width(job.hosts().size()))) {
  for (const int rank : tree_neighbours(job.rank(), static_cast<int>(job.hosts().size()))) {
    neighbours_.push_back({rank, job.transport().make_transfer(), job.transport().make_transfer()});
  }
}

bool Heartbeat::send_if_due(std::uint64_t sequence, std::chrono::milliseconds interval) {
  finish_sends();
  const Clock::time_point now = Clock::now();
  if (std::exchange(sequence_, sequence) != sequence) since_ = now;
  if (std::chrono::floor<std::chrono::milliseconds>(now - since_) <= interval) return false;
  since_ = now;
  pass_on(nullptr, interval);
  return true;
}

bool Heartbeat::relay(std::chrono::milliseconds interval) {
  finish_sends();
  bool any = false;
  for (Neighbour& neighbour : neighbours_) {
    const auto listen = [&] { neighbour.in->receive(neighbour.rank, heartbeat_tag, {}); };
    if (!std::exchange(neighbour.listening, true)) listen();
    bool arrived = false;
    for (; neighbour.in->done(); arrived = true) listen();
    if (arrived) pass_on(&neighbour, interval);
    any = any || arrived;
  }
  return any;
}

/// A transport may need these calls to get a message out.
void Heartbeat::finish_sends() {
  for (Neighbour& neighbour : neighbours_) {
    neighbour.sending = neighbour.sending && !neighbour.out->done();
  }
}

void Heartbeat::pass_on(const Neighbour* source, std::chrono::milliseconds interval) {
  // A heartbeat that closely follows another is dropped, or those of many ranks would add up. Over
  // the whole tree, that makes a rank's latest one older by at most one interval.
  const Clock::time_point now = Clock::now();
  for (Neighbour& neighbour : neighbours_) {
    const auto pause = std::chrono::floor<std::chrono::milliseconds>(now - neighbour.sent_at);
    if (&neighbour == source || neighbour.sending || pause < interval / diameter_) continue;
    neighbour.out->send(neighbour.rank, heartbeat_tag, {});
    neighbour.sending = true;
    neighbour.sent_at = now;
  }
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
