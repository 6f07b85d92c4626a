#include "train/fit/balancer.hpp"

#include <algorithm>
#include <numeric>

#include <lockstep/core/range.hpp>

namespace lockstep {
namespace {

/// Ranks on like cores differ by a few percent from one moment to the next.
constexpr double least_first_gain = 0.08;
/// Once ranks are known to differ, less is worth a correction. A first estimate falls short where a
/// slow rank loses its core while it waits.
constexpr double least_further_gain = 0.03;
/// Each change asks for more evidence before the next, up to this.
constexpr int most_windows = 20;

/// The rank with the least `key`, and of several the lowest.
template <class Key>
int rank_with_least(std::size_t ranks, const Key& key) {
  int best = 0;
  for (int rank = 1; rank < static_cast<int>(ranks); ++rank) {
    if (key(rank) < key(best)) best = rank;
  }
  return best;
}

}  // namespace

Balancer::Balancer(int ranks, std::int64_t grains)
    : grains_(grains), proposal_(ranks), costs_(ranks), evidence_(ranks) {
  for (int rank = 0; rank < ranks; ++rank) shares_.push_back(share_of(grains, rank, ranks).size());
}

bool Balancer::observe(std::span<const Effort> window) {
  const double least_gain = adopted_ ? least_further_gain : least_first_gain;
  const int suspect = straggler_;
  judge(window);
  if (gain_ < least_gain || straggler_ != suspect) windows_ = 0;
  if (gain_ < least_gain) return false;

  if (windows_++ == 0) std::ranges::fill(evidence_, Effort{});
  for (std::size_t rank = 0; rank < window.size(); ++rank) {
    evidence_[rank].examples += window[rank].examples;
    evidence_[rank].busy_seconds += window[rank].busy_seconds;
  }
  judge(evidence_);
  return windows_ >= windows_needed_ && gain_ >= least_gain;
}

void Balancer::adopt() {
  shares_ = proposal_;
  adopted_ = true;
  windows_ = 0;
  windows_needed_ = std::min(windows_needed_ + windows_needed_ / 2, most_windows);
}

double Balancer::slowness() const {
  return costs_[straggler_] / std::ranges::min(costs_);
}

void Balancer::judge(std::span<const Effort> efforts) {
  const std::size_t ranks = efforts.size();
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    if (efforts[rank].examples > 0)
      costs_[rank] = efforts[rank].busy_seconds / efforts[rank].examples;
  }
  // A rank that has never had anything to do is taken to be as slow as any.
  const double highest = std::max(std::ranges::max(costs_), 1e-12);
  for (double& cost : costs_) cost = cost > 0 ? cost : highest;
  const auto time_of = [&](int rank, std::int64_t grains) {
    return costs_[rank] * static_cast<double>(grains);
  };
  const auto last_of = [&](const std::vector<std::int64_t>& shares) {
    return rank_with_least(ranks, [&](int rank) { return -time_of(rank, shares[rank]); });
  };

  // Whole grains in proportion to the speeds, and each of the rest to whoever would finish it
  // first.
  double speed = 0;
  for (const double cost : costs_) speed += 1 / cost;
  std::ranges::transform(costs_, proposal_.begin(), [&](double cost) {
    return static_cast<std::int64_t>(static_cast<double>(grains_) / cost / speed);
  });
  for (auto given = std::reduce(proposal_.begin(), proposal_.end()); given < grains_; ++given) {
    ++proposal_[rank_with_least(ranks,
                                [&](int rank) { return time_of(rank, proposal_[rank] + 1); })];
  }

  straggler_ = last_of(shares_);
  const int last = last_of(proposal_);
  gain_ = 1 - time_of(last, proposal_[last]) / time_of(straggler_, shares_[straggler_]);
}

}  // namespace lockstep
