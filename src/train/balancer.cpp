#include "train/balancer.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <limits>
#include <numeric>
#include <utility>

#include <fmt/ranges.h>

#include <lockstep/core/range.hpp>

#include "core/text.hpp"
#include "runtime/agreement.hpp"

namespace lockstep {
namespace {

/// Ranks on identical cores differ by a few percent from one moment to the next.
constexpr double least_first_gain = 0.08;
/// Once ranks are known to differ, less is worth a correction. A first estimate falls short where a
/// slow rank loses its core while it waits.
constexpr double least_further_gain = 0.03;
/// Each change asks for more evidence before the next, up to this.
constexpr int most_windows = 20;

/// A window is several of the scheduler's time slices long, and several steps.
constexpr double window_seconds = 0.25;
constexpr double fewest_window_steps = 3;
constexpr double most_window_steps = 1000;
constexpr std::int64_t never = std::numeric_limits<std::int64_t>::max();

std::int64_t grains_of(const data::Sampler& sampler) {
  return ceil_div(std::min(sampler.options().batch_size, sampler.examples()),
                  sampler.options().grain);
}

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

bool Balancer::observe(std::span<const RankLoad> window) {
  const double least_gain = adopted_ ? least_further_gain : least_first_gain;
  const int suspect = straggler_;
  estimate(window);
  if (gain_ < least_gain || straggler_ != suspect) windows_ = 0;
  if (gain_ < least_gain) return false;

  if (windows_++ == 0) std::ranges::fill(evidence_, RankLoad{});
  for (std::size_t rank = 0; rank < window.size(); ++rank) {
    evidence_[rank].examples += window[rank].examples;
    evidence_[rank].busy_seconds += window[rank].busy_seconds;
  }
  estimate(evidence_);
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

void Balancer::estimate(std::span<const RankLoad> loads) {
  const std::size_t ranks = loads.size();
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    if (loads[rank].examples > 0) costs_[rank] = loads[rank].busy_seconds / loads[rank].examples;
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

  // Whole grains go in proportion to the speeds, and each of the rest to whoever would finish it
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

LoadBalancer::LoadBalancer(Trainer& trainer, const TrainStep& step, StepQueue& queue, bool is_on,
                           std::int64_t resumed_at)
    : trainer_(trainer),
      context_(step.context()),
      queue_(queue),
      is_on_(is_on),
      is_possible_(queue.sampler().options().shard_by == data::ShardBy::example &&
                   step.sync().traits().allows_balancing),
      balancer_(context_.ranks(), grains_of(queue.sampler())),
      loads_(context_.ranks()) {
  // The names are made now, so that a steady step need not allocate for them.
  for (int rank = 0; rank < context_.ranks(); ++rank) {
    rank_names_.push_back(name_of_rank(context_.communicator.hosts(), rank));
  }
  line_.reserve(512);
  start_settling(resumed_at);
  // With a staleness, comparing the ranks would be all that a step waits for.
  if (!context_.can_time_ranks() || step.sync().traits().staleness > 0) window_end_ = never;
}

void LoadBalancer::observe(const FinishedStep& step) {
  const StepTimes& times = context_.timeline.last_step();
  own_.examples += static_cast<double>(step.own_examples);
  own_.busy_seconds += times.total - times.exposed;
  own_.waited_seconds += times.exposed;
  if (step.number < window_end_) return;

  loads_[context_.rank()] = std::exchange(own_, {});
  all_gather_in_place(context_.communicator, loads_);
  const double seconds = loads_[0].busy_seconds + loads_[0].waited_seconds;
  const auto steps = static_cast<double>(step.number - window_begin_);
  window_begin_ = step.number;
  window_end_ = window_begin_ + std::llround(std::clamp(steps * window_seconds / seconds,
                                                        fewest_window_steps, most_window_steps));
  if (std::exchange(is_settling_, false) || !balancer_.observe(loads_)) return;
  is_on_ ? rebalance(step.number) : report_straggler(seconds);
}

void LoadBalancer::start_settling(std::int64_t step) {
  is_settling_ = true;
  window_begin_ = step;
  window_end_ = step + untimed_steps;
}

void LoadBalancer::rebalance(std::int64_t step) {
  describe_straggler();
  data::SamplerOptions options = queue_.sampler().options();
  options.weights = balancer_.proposal();
  const data::Sampler divided(queue_.source(), options);
  // Ranks may differ in device and micro-batch, so only some might find that it does not fit.
  std::string refusal;
  try {
    trainer_.plan(options.batch_size, divided.largest_share());
  } catch (const InputError& error) {
    refusal = error.what();
  }
  if (const auto first = first_message(context_.communicator, refusal)) {
    context_.print(fmt::format("{}, but the shares stay as they are: {}", line_, first->text));
    window_end_ = never;
    return;
  }
  queue_.set_sampler(divided);
  std::vector<std::int64_t> examples = options.weights;
  for (std::int64_t& share : examples) share *= options.grain;
  context_.print(fmt::format("after step {}, the ranks take {} examples of a batch: {}", step,
                             fmt::join(examples, ", "), line_));
  balancer_.adopt();
  start_settling(step);
}

void LoadBalancer::report_straggler(double seconds) {
  lost_seconds_ += balancer_.gain() * seconds;
  if (lost_seconds_ < 1 || std::exchange(has_reported_, true)) return;
  describe_straggler();
  fmt::format_to(std::back_inserter(line_), ", which costs {:.0f}% of each step{}",
                 100 * balancer_.gain(), is_possible_ ? ". Add `FitOptions::balance`" : "");
  context_.print(line_);
}

void LoadBalancer::describe_straggler() {
  line_.clear();
  fmt::format_to(std::back_inserter(line_),
                 "{} takes {:.1f} times as long for an example as the fastest",
                 rank_names_.at(balancer_.straggler()), balancer_.slowness());
}

}  // namespace lockstep
