#include "profile/breakdown.hpp"

#include <algorithm>
#include <array>
#include <limits>
#include <numeric>

#include "runtime/agreement.hpp"

namespace lockstep {
namespace {

constexpr std::size_t row_size = 1 + StepTimes::most_segments;
/// One all-reduce of 32 KiB serves this many steps.
constexpr std::size_t most_pending = 64;

}  // namespace

StepProfiler::StepProfiler(Communicator& communicator, bool asynchronous, bool ranks_meet)
    : communicator_(communicator),
      asynchronous_(asynchronous),
      ranks_meet_(ranks_meet),
      rows_(most_pending * row_size) {
  reduce_pending();  // The first collective of a size may allocate.
}

void StepProfiler::add(const StepTimes& times, std::int64_t steps, std::int64_t examples) {
  const double compute = times.total - times.input - times.exposed;
  totals_.steps += steps;
  totals_.examples += static_cast<double>(examples);
  totals_.time += times.total;
  totals_.input += times.input;
  totals_.compute += compute;
  totals_.before += times.before;
  compute_.add(compute / static_cast<double>(steps));
  if (asynchronous_ || !ranks_meet_) return;

  float* const row = &rows_[pending_++ * row_size];
  std::ranges::copy(times.segments, row + 1);
  row[1] += static_cast<float>(times.before);
  row[0] = row[1] + static_cast<float>(times.input);
  if (pending_ == most_pending) reduce_pending();
}

void StepProfiler::reduce_pending() {
  communicator_.all_reduce(rows_, Reduction::max);
  for (const float* row = rows_.data(); pending_ > 0; --pending_, row += row_size) {
    const double later_segments = std::accumulate(row + 2, row + row_size, 0.0);
    totals_.longest_with_input += row[0] + later_segments;
    totals_.longest += row[1] + later_segments;
  }
}

void StepProfiler::clear() {
  pending_ = 0;
  totals_ = {};
  compute_ = {};
}

TimeBreakdown StepProfiler::finish() {
  reduce_pending();
  if (!ranks_meet_) {
    const double work = totals_.compute + totals_.before;
    std::array longest{work, work + totals_.input};
    communicator_.all_reduce(longest, Reduction::max);
    totals_.longest = longest[0];
    totals_.longest_with_input = longest[1];
  }
  const auto steps = static_cast<double>(totals_.steps);
  const double to_ms = 1000 / steps;
  TimeBreakdown breakdown{.steps = totals_.steps,
                          .ranks = std::vector<RankTimes>(communicator_.size())};
  breakdown.ranks[communicator_.rank()] = {totals_.input * to_ms, 1000 * compute_.value(),
                                           totals_.examples / steps};
  all_gather_in_place(communicator_, breakdown.ranks);
  std::array means{totals_.time * to_ms, totals_.compute * to_ms, totals_.before * to_ms};
  communicator_.all_reduce(means, Reduction::mean);
  const auto [step, compute, before] = means;

  StepSplit& split = breakdown.split;
  if (asynchronous_ || communicator_.size() == 1) {
    const double unknown = communicator_.size() > 1 ? std::numeric_limits<double>::quiet_NaN() : 0;
    const double input =
        std::ranges::max(breakdown.ranks, {}, &RankTimes::mean_input_ms).mean_input_ms;
    split.input = std::min(input, step);
    split.compute = step - split.input;
    split.communication = split.waiting = unknown;
    return breakdown;
  }
  // A message in flight can absorb some lateness, so the segments may claim more than there is.
  double rest = std::max(step - compute, 0.0);
  const auto take = [&](double claim) {
    const double part = std::clamp(claim, 0.0, rest);
    rest -= part;
    return part;
  };
  split.compute = compute;
  split.input = take((totals_.longest_with_input - totals_.longest) * to_ms);
  split.waiting = take(totals_.longest * to_ms - compute - before);
  split.communication = rest;
  return breakdown;
}

}  // namespace lockstep
