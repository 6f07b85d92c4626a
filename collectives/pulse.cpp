#include "collectives/pulse.hpp"

#include <algorithm>
#include <functional>
#include <utility>

namespace lockstep::collectives {
namespace {

constexpr std::uint64_t tag = 0;

}  // namespace

void Pulse::beat(std::uint64_t sequence, std::chrono::milliseconds interval) {
  // A transport may need these calls to get a message out.
  for (auto& beat : beats_) {
    if (beat && beat->done()) beat.reset();
  }
  if (std::ranges::all_of(beats_, std::logical_not())) beats_.clear();

  const Clock::time_point now = Clock::now();
  if (std::exchange(sequence_, sequence) != sequence) since_ = now;
  if (std::chrono::floor<std::chrono::milliseconds>(now - since_) <= interval) return;
  since_ = now;
  beats_.resize(job_.hosts().size());
  for (int rank = 0; auto& beat : beats_) {
    if (!beat && rank != job_.rank()) {
      beat = job_.transport().make_transfer();
      beat->send(rank, tag, {});
    }
    ++rank;
  }
}

bool Pulse::heard() {
  if (!ear_) return false;
  if (!std::exchange(listening_, true)) ear_->receive(Transfer::anyone, tag, {});
  bool any = false;
  for (; ear_->done(); any = true) ear_->receive(Transfer::anyone, tag, {});
  return any;
}

void Pulse::stop() {
  beats_.clear();
  ear_.reset();
}

}  // namespace lockstep::collectives
