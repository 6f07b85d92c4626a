#include "collectives/window/window.hpp"

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <utility>

#include "collectives/verdict.hpp"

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

/// Visits the cache lines of a post from its header on.
template <class Visit>
void each_line(Post& post, std::size_t enclosed_bytes, Visit visit) {
  constexpr std::size_t line = 64;
  auto* bytes = reinterpret_cast<std::byte*>(&post);
  for (std::size_t at = offsetof(Post, header); at < offsetof(Post, enclosure) + enclosed_bytes;
       at += line) {
    visit(bytes[at]);
  }
}

}  // namespace

Window::Window(Buffer memory, int place, int places)
    : memory_(std::move(memory)), place_(place), places_(places) {}

bool Window::is_free(std::uint64_t number) {
  if (number <= retired_by_all_ + Desk::post_count) return true;
  retired_by_all_ = retired_;
  for (int place = 0; place < places_; ++place) {
    retired_by_all_ = std::min(retired_by_all_, observe(desk(place).retired));
  }
  return number <= retired_by_all_ + Desk::post_count;
}

void Window::retire(std::uint64_t number) {
  ended_[number % Desk::post_count] = true;
  while (std::exchange(ended_[(retired_ + 1) % Desk::post_count], false)) ++retired_;
  publish(desk(place_).retired, retired_);
}

void Meeting::open(Window& window, const Header& header, const Whereabouts& whereabouts,
                   std::span<const std::byte> enclosure) {
  window_ = &window;
  number_ = window.take_number();
  header_ = header;
  whereabouts_ = whereabouts;
  enclosure_ = enclosure;
  steps_ = 0;
  came_ = 0;
  stepped_ = window.places();
  posted_ = try_to_post();
}

bool Meeting::try_to_post() {
  if (!window_->is_free(number_)) return false;
  Post& own = post(window_->place());
  std::ranges::copy(enclosure_, own.enclosure.data());
  if (observe(own.steps) != 0) publish(own.steps, 0);
  own.header = header_;
  own.whereabouts = whereabouts_;
  publish(own.number, number_);

  // A cache line that others have read is slow to write. While this rank has to wait anyway, it
  // takes back those of its next post, which is likely to be as long.
  if (window_->is_free(number_ + 1)) {
    Post& next = window_->desk(window_->place()).posts[(number_ + 1) % Desk::post_count];
    if (next.number <= number_)
      each_line(next, enclosure_.size(), [](std::byte& first) { first = {}; });
  }
  return true;
}

bool Meeting::all_came() {
  posted_ = posted_ || try_to_post();
  if (!posted_) return false;
  for (; came_ < window_->places(); ++came_) {
    Post& theirs = post(came_);
    if (observe(theirs.number) != number_) return false;
    each_line(theirs, enclosure_.size(),
              [](const std::byte& first) { __builtin_prefetch(&first); });
    if (theirs.header.call != header_.call)
      job_.abort(mismatched(header_, theirs.header, job_.hosts()));
  }
  return true;
}

void Meeting::step() {
  publish(post(window_->place()).steps, ++steps_);
  stepped_ = 0;
}

bool Meeting::in_step() {
  while (stepped_ < window_->places() && observe(post(stepped_).steps) >= steps_) ++stepped_;
  return stepped_ == window_->places();
}

}  // namespace lockstep::collectives
