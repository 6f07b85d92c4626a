#include "collectives/window/window.hpp"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <utility>

#include "collectives/failure.hpp"

namespace lockstep::collectives {
namespace {

static_assert(std::atomic_ref<std::uint64_t>::is_always_lock_free,
              "a lock would be private to a process");

/// Whoever observes the value also sees all that this rank wrote before.
void publish(std::uint64_t& counter, std::uint64_t value) {
  std::atomic_ref(counter).store(value, std::memory_order_release);
}

std::uint64_t observe(std::uint64_t& counter) {
  return std::atomic_ref(counter).load(std::memory_order_acquire);
}

/// Visits the cache lines of a slot, from its `info` to the end of its inlined bytes.
template <class Visit>
void each_line(CallSlot& slot, std::size_t inline_bytes, Visit visit) {
  constexpr std::size_t line = 64;
  auto* bytes = reinterpret_cast<std::byte*>(&slot);
  for (std::size_t at = offsetof(CallSlot, info);
       at < offsetof(CallSlot, inline_data) + inline_bytes; at += line) {
    visit(bytes[at]);
  }
}

}  // namespace

Window::Window(Buffer memory, int local_rank, int local_ranks)
    : memory_(std::move(memory)), local_rank_(local_rank), local_ranks_(local_ranks) {}

bool Window::is_free(std::uint64_t number) {
  if (number <= retired_by_all_ + RankArea::slot_count) return true;
  retired_by_all_ = retired_;
  for (int local_rank = 0; local_rank < local_ranks_; ++local_rank) {
    retired_by_all_ = std::min(retired_by_all_, observe(area(local_rank).retired));
  }
  return number <= retired_by_all_ + RankArea::slot_count;
}

void Window::retire(std::uint64_t number) {
  ended_[number % RankArea::slot_count] = true;
  while (std::exchange(ended_[(retired_ + 1) % RankArea::slot_count], false)) ++retired_;
  publish(area(local_rank_).retired, retired_);
}

void Rendezvous::open(Window& window, const CallInfo& info, const Location& location,
                      std::span<const std::byte> inline_data) {
  window_ = &window;
  number_ = window.take_number();
  info_ = info;
  location_ = location;
  inline_data_ = inline_data;
  barriers_ = 0;
  arrived_ = 0;
  in_barrier_ = window.local_ranks();
  published_ = try_to_publish();
}

bool Rendezvous::try_to_publish() {
  if (!window_->is_free(number_)) return false;
  CallSlot& own = slot(window_->local_rank());
  std::ranges::copy(inline_data_, own.inline_data.data());
  if (observe(own.barriers) != 0) publish(own.barriers, 0);
  own.info = info_;
  own.location = location_;
  publish(own.number, number_);

  // A cache line that others have read is slow to write. While this rank has to wait anyway, it
  // takes ownership of the lines of its next slot, which is likely to be filled as far.
  if (window_->is_free(number_ + 1)) {
    CallSlot& next =
        window_->area(window_->local_rank()).slots[(number_ + 1) % RankArea::slot_count];
    if (next.number <= number_)
      each_line(next, inline_data_.size(), [](std::byte& first) { first = {}; });
  }
  return true;
}

bool Rendezvous::all_arrived() {
  published_ = published_ || try_to_publish();
  if (!published_) return false;
  for (; arrived_ < window_->local_ranks(); ++arrived_) {
    CallSlot& theirs = slot(arrived_);
    if (observe(theirs.number) != number_) return false;
    each_line(theirs, inline_data_.size(),
              [](const std::byte& first) { __builtin_prefetch(&first); });
    if (theirs.info.call != info_.call) job_.abort(mismatched(info_, theirs.info, job_.hosts()));
  }
  return true;
}

void Rendezvous::enter_barrier() {
  publish(slot(window_->local_rank()).barriers, ++barriers_);
  in_barrier_ = 0;
}

bool Rendezvous::barrier_passed() {
  while (in_barrier_ < window_->local_ranks() && observe(slot(in_barrier_).barriers) >= barriers_)
    ++in_barrier_;
  return in_barrier_ == window_->local_ranks();
}

}  // namespace lockstep::collectives
