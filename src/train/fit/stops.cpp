// A rank that learns of a reason to stop sends a flag with its next step, so that all ranks find it
// in that step's result. Around an evaluation, which may be long, they also ask one another.
#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <optional>
#include <string_view>

#include <lockstep/train/stopping.hpp>

#include "train/checkpoints/patience.hpp"
#include "train/fit/observers.hpp"
#include "train/fit/process.hpp"
#include "train/fit/run_folder.hpp"
#include "train/fit/slurm.hpp"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

struct Reason {
  std::uint16_t flag;
  Ending ending;
  std::string_view cause;
};

/// A person's wish comes first, since batch scripts restart a job for the other reasons.
constexpr std::array reasons{
    Reason{flag::request, Ending::request, "a stop was requested"},
    Reason{flag::interrupt, Ending::interrupt, "interrupted (SIGINT)"},
    Reason{flag::terminate, Ending::signal, "received SIGTERM"},
    Reason{flag::user_signal, Ending::signal, "received SIGUSR1"},
    Reason{flag::hangup, Ending::signal, "lost its terminal or its reader (SIGHUP or SIGPIPE)"},
    Reason{flag::max_time, Ending::time, "--max-time is up"},
    Reason{flag::time_limit, Ending::time, "SLURM's time limit is near"}};

std::uint16_t flag_of(int signal) {
  if (signal == SIGINT) return flag::interrupt;
  if (signal == SIGTERM) return flag::terminate;
  if (signal == SIGUSR1) return flag::user_signal;
  return signal == SIGHUP || signal == SIGPIPE ? flag::hangup : 0;
}

/// A longer time would overflow the clock.
Clock::time_point from_now(std::chrono::milliseconds time) {
  return Clock::now() + std::min<std::chrono::milliseconds>(time, std::chrono::years(10));
}

class StopWatch final : public FitObserver {
 public:
  StopWatch(const Strategy& strategy, const FitOptions& options, const RunFolder* folder)
      : strategy_(strategy), options_(options), folder_(folder) {
    if (options.max_time) max_time_ = from_now(*options.max_time);
  }

  void on_start(FitState& /*state*/) override {
    if (options_.out.empty()) return;
    patiently_on_rank_0(strategy_.communicator(), [&] {
      // A program that only embeds Lockstep plans its own time.
      const auto left = process::is_ours() ? slurm_time_left() : std::nullopt;
      // The margin is for a step and a save.
      if (left)
        time_limit_ = from_now(*left - std::clamp<std::chrono::seconds>(*left / 10, 15s, 5min));
    });
  }

  std::uint16_t before_step() override { return own_flags(); }

  bool needs_rest_after(const FitStep& step) const override {
    return step.includes(options_.stop_at_step);
  }

  void after_step(FitState& state) override {
    if (!state.at_rest) return;
    if (evaluates_after(state.step, options_)) {
      ask_all(state);
      state.postponed = state.fault || reason_in(state.asked) != nullptr;
    } else if (state.step.span > 1) {
      // A round's flags are from when it began.
      ask_all(state);
    }
    if (state.step.is_last && !state.postponed) return;
    if (needs_rest_after(state.step)) {
      stop(state, Ending::step, "--stop-at-step is reached");
    } else if (const Reason* const reason = reason_in(state.asked)) {
      stop(state, reason->ending, reason->cause);
    }
  }

  void review(FitState& state) override {
    if (!state.just_evaluated() || state.is_ending()) return;
    ask_all(state);
    if (const Reason* const reason = reason_in(state.asked)) {
      stop(state, reason->ending, reason->cause);
    }
  }

 private:
  std::uint16_t own_flags() const {
    const Clock::time_point now = Clock::now();
    return flag_of(signals_.caught()) | (now >= max_time_ ? flag::max_time : 0) |
           (now >= time_limit_ ? flag::time_limit : 0) |
           (folder_ != nullptr && folder_->lock().stop_requested() ? flag::request : 0);
  }

  static const Reason* reason_in(std::uint16_t flags) {
    const auto* const found =
        std::ranges::find_if(reasons, [&](const Reason& one) { return (flags & one.flag) != 0; });
    return found != reasons.end() ? found : nullptr;
  }

  /// Only the first reason counts, so a minimum does for a union.
  void ask_all(FitState& state) const {
    const Reason* const own = reason_in(own_flags());
    std::array<std::int64_t, 1> first{(own != nullptr ? own : reasons.end()) - reasons.begin()};
    strategy_.communicator().all_reduce(first, Reduction::min);
    if (first[0] < std::ssize(reasons)) state.asked |= reasons.at(first[0]).flag;
  }

  static void stop(FitState& state, Ending ending, std::string_view cause) {
    state.result.ending = ending;
    state.cause = cause;
  }

  const Strategy& strategy_;
  const FitOptions& options_;
  const RunFolder* folder_;
  HeldSignals signals_;
  Clock::time_point max_time_ = Clock::time_point::max();
  /// Only rank 0 knows it.
  Clock::time_point time_limit_ = Clock::time_point::max();
};

}  // namespace

std::unique_ptr<FitObserver> watch_stops(const Strategy& strategy, const FitOptions& options,
                                         const RunFolder* folder) {
  return std::make_unique<StopWatch>(strategy, options, folder);
}

}  // namespace lockstep
