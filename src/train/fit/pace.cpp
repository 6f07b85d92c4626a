#include "train/fit/pace.hpp"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include <fmt/ranges.h>

#include "train/backends.hpp"
#include "train/fit/balancer.hpp"
#include "train/fit/timing.hpp"
#include "train/internals.hpp"

namespace lockstep {
namespace {

/// A window is several of the scheduler's time slices long, and several steps.
constexpr double window_seconds = 0.25;
constexpr double fewest_steps = 3;
constexpr double most_steps = 1000;

class Pace final : public FitObserver {
 public:
  Pace(const Trainer& trainer, Steps& steps, bool balance)
      : strategy_(trainer.strategy()),
        communicator_(strategy_.communicator()),
        steps_(steps),
        balance_(balance),
        could_balance_(steps.sampler().options().shard_by == data::ShardBy::example &&
                       trainer.options().sync_every == 1),
        balancer_(strategy_.ranks(), grains_of(steps.sampler())),
        efforts_(strategy_.ranks()) {}

  void on_start(FitState& state) override { settle(state); }

  std::uint16_t before_step() override {
    examples_before_ = steps_.own_examples();
    return 0;
  }

  bool needs_rest_after(const FitStep& step) const override {
    return balance_ && step.number >= window_end_;
  }

  void after_step(FitState& state) override {
    const StepTimes& times = timeline_of(strategy_).last_step();
    own_.examples += static_cast<double>(steps_.own_examples() - examples_before_);
    own_.busy_seconds += times.total - times.exposed;
    own_.waited_seconds += times.exposed;
    if (state.step.number < window_end_) return;

    efforts_[strategy_.rank()] = std::exchange(own_, {});
    communicator_.all_gather({efforts_.data(), 3 * std::ssize(efforts_), DType::f64});
    const double seconds = efforts_[0].busy_seconds + efforts_[0].waited_seconds;
    const auto steps = static_cast<double>(state.step.number - window_begin_);
    window_begin_ = state.step.number;
    window_end_ = window_begin_ + std::llround(std::clamp(steps * window_seconds / seconds,
                                                          fewest_steps, most_steps));
    if (std::exchange(settling_, false) || !balancer_.observe(efforts_)) return;
    balance_ ? divide(state) : report(seconds);
  }

 private:
  static std::int64_t grains_of(const data::Sampler& sampler) {
    return ceil_div(std::min(sampler.options().batch_size, sampler.examples()),
                    sampler.options().grain);
  }

  void settle(const FitState& state) {
    settling_ = true;
    window_begin_ = state.step.number;
    window_end_ = window_begin_ + settling_steps;
  }

  void divide(const FitState& state) {
    const std::string cause = fmt::to_string(describe_straggler());
    try {
      steps_.divide(balancer_.proposal());
    } catch (const InputError& error) {
      strategy_.print(fmt::format("{}, but the shares stay as they are: {}", cause, error.what()));
      window_end_ = state.total_steps + 1;
      return;
    }
    std::vector<std::int64_t> examples = balancer_.proposal();
    for (std::int64_t& share : examples) share *= steps_.sampler().options().grain;
    strategy_.print(fmt::format("after step {}, the ranks take {} examples of a batch: {}",
                                state.step.number, fmt::join(examples, ", "), cause));
    balancer_.adopt();
    settle(state);
  }

  void report(double seconds) {
    lost_seconds_ += balancer_.gain() * seconds;
    if (lost_seconds_ < 1 || std::exchange(reported_, true)) return;
    fmt::memory_buffer line = describe_straggler();
    fmt::format_to(std::back_inserter(line), ", which costs {:.0f}% of each step{}",
                   100 * balancer_.gain(), could_balance_ ? ". Add --balance" : "");
    strategy_.print({line.data(), line.size()});
  }

  /// In a buffer on the stack, since a steady step allocates nothing, however slow a rank is.
  fmt::memory_buffer describe_straggler() const {
    fmt::memory_buffer text;
    const int rank = balancer_.straggler();
    fmt::format_to(std::back_inserter(text),
                   "rank {} ({}) takes {:.1f} times as long for an example as the fastest", rank,
                   communicator_.hosts().at(rank), balancer_.slowness());
    return text;
  }

  const Strategy& strategy_;
  Communicator& communicator_;
  Steps& steps_;
  bool balance_;
  bool could_balance_;
  Balancer balancer_;

  std::int64_t examples_before_ = 0;
  Effort own_;

  // These are the same on all ranks.
  std::vector<Effort> efforts_;
  std::int64_t window_begin_ = 0;
  std::int64_t window_end_ = 0;
  bool settling_ = false;
  double lost_seconds_ = 0;
  bool reported_ = false;
};

}  // namespace

bool can_time_ranks(const Strategy& strategy) {
  return strategy.ranks() == 1 || !backend_of(strategy).sums->capturable();
}

std::unique_ptr<FitObserver> watch_pace(const Trainer& trainer, Steps& steps, bool balance) {
  return std::make_unique<Pace>(trainer, steps, balance);
}

}  // namespace lockstep
