#include "collectives/failure_detector.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace lockstep::collectives {
namespace {

/// The watchdog has tag 0 of the same transport, and the notice of a rank that leaves has tag 1.
constexpr std::uint64_t detector_tag = 2;
/// A ping asks for a heartbeat at once. Both are constants, since a send may outlive its sender.
constexpr std::byte plain_beat{0};
constexpr std::byte ping{1};

constexpr int beats_per_limit = 15;
/// A longer gap between two polls means that this process was suspended, or had no processor.
constexpr std::chrono::milliseconds longest_gap(300);
/// The launcher kills its ranks within this time of its warning.
constexpr std::chrono::seconds warning_lasts(3);

}  // namespace

FailureDetector::FailureDetector(Transport& transport, int rank, int ranks, Clock::time_point now)
    : polled_at_(now) {
  for (const int other : std::set{(rank + 1) % ranks, (rank + ranks - 1) % ranks}) {
    neighbours_.push_back({other, transport.make_transfer(), transport.make_transfer()});
  }
}

std::vector<int> FailureDetector::poll(const News& news) {
  keep_time(news);
  const std::chrono::milliseconds limit = is_warned() ? limit_after_warning : news.limit;
  const bool links_are_busy = awake_ - moved_at_ < limit / 5;
  std::vector<int> silent;
  for (Neighbour& neighbour : neighbours_) {
    try {
      exchange(neighbour, std::min<std::chrono::milliseconds>(limit / beats_per_limit,
                                                              std::chrono::seconds(1)));
    } catch (const Error&) {
      neighbour.sending = false;  // A rank that cannot be reached shows as silent.
    }
    if (awake_ - neighbour.heard_at > limit && !links_are_busy) silent.push_back(neighbour.rank);
  }
  return silent;
}

void FailureDetector::keep_time(const News& news) {
  const Clock::duration gap = news.now - std::exchange(polled_at_, news.now);
  awake_ += std::min<Clock::duration>(gap, longest_gap);
  if (news.data_moved) moved_at_ = awake_;
  // The launcher resumes a suspended job with the very signal that is otherwise its warning.
  if (gap > longest_gap) ignores_warnings_until_ = awake_ + longest_gap;
  if (!news.warned || awake_ < ignores_warnings_until_) return;
  warned_until_ = awake_ + warning_lasts;
  for (Neighbour& neighbour : neighbours_) neighbour.heard_at = awake_;
}

void FailureDetector::exchange(Neighbour& neighbour, Clock::duration interval) {
  while (!neighbour.listening || neighbour.inbox->done()) {
    if (std::exchange(neighbour.listening, false)) {
      neighbour.heard_at = awake_;
      neighbour.wants_answer |= neighbour.received == ping;
    }
    neighbour.inbox->receive(neighbour.rank, detector_tag, {&neighbour.received, 1});
    neighbour.listening = true;
  }
  if (neighbour.sending && !neighbour.outbox->done()) return;
  neighbour.sending = neighbour.wants_answer || awake_ - neighbour.sent_at >= interval;
  if (!neighbour.sending) return;
  neighbour.wants_answer = false;
  neighbour.sent_at = awake_;
  neighbour.outbox->send(neighbour.rank, detector_tag, {is_warned() ? &ping : &plain_beat, 1});
}

}  // namespace lockstep::collectives
