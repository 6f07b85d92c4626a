// What a person watching a run sees. Nothing here is collective, so it may follow the clock.
#include <algorithm>
#include <chrono>
#include <cmath>
#include <iterator>
#include <optional>
#include <string>

#include <fmt/format.h>

#include "core/text.hpp"
#include "train/fit/console.hpp"
#include "train/fit/observers.hpp"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

template <class... Args>
void append(std::string& text, fmt::format_string<Args...> format, Args&&... args) {
  fmt::format_to(std::back_inserter(text), format, std::forward<Args>(args)...);
}

/// Such as "4:07" or "1:04:07".
void append_duration(std::string& text, double seconds) {
  const std::int64_t whole = std::llround(std::min(seconds, 1e12));
  if (whole < 3600) return append(text, "{}:{:02}", whole / 60, whole % 60);
  append(text, "{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

void append_position(std::string& text, const FitState& state) {
  if (state.total_epochs > 0) append(text, "epoch {}/{}  ", state.step.epoch, state.total_epochs);
  append(text, "step {}/{}", state.result.steps, state.total_steps);
}

/// The loss first. A perplexity in the thousands needs no exponent.
void append_metrics(std::string& text, const Evaluation& evaluation) {
  for (const bool loss : {true, false}) {
    for (const auto& [name, value] : evaluation.metrics) {
      if ((name == "loss") != loss) continue;
      if (value >= 999.5 && value < 1e9) {
        append(text, "  val_{} {:.0f}", name, value);
      } else {
        append(text, "  val_{} {:#.4g}", name, value);
      }
    }
  }
}

/// A large model may take longer than a second for an example.
void append_rate(std::string& text, double examples_per_second) {
  append(text, "  {:.{}f} examples/s", examples_per_second, examples_per_second < 10 ? 2 : 0);
}

double seconds_in(Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

/// How far a run had come at one moment.
struct Mark {
  Clock::time_point time;
  std::int64_t steps = 0;
  std::int64_t examples = 0;
};

class ProgressBar final : public FitObserver {
 public:
  explicit ProgressBar(Console& console) : console_(console) {
    line_.reserve(512);
    figures_.reserve(512);
  }
  // An error's message starts on a clean line.
  ~ProgressBar() override { console_.set_status({}); }

  void on_start(FitState& state) override {
    start_ = Clock::now();
    resumed_at_ = state.result.steps;
  }

  void review(FitState& state) override {
    const Clock::time_point now = Clock::now();
    if (!state.last.skipped) smooth(state.last.loss);
    if (state.just_evaluated() || state.step.ends_epoch) report(state, now);
    if (now < next_update_) return;
    describe_figures(state, now);
    if (console_.is_terminal()) {
      draw_bar(state);
      next_update_ = state.result.steps == first_->steps ? now : now + 100ms;
    } else {
      print_line(state);
      // Often while the user checks that the job is alive, and then once a minute.
      next_update_ = now + std::clamp<Clock::duration>((now - start_) / 10, 10s, 60s);
    }
  }

  void on_finish(FitState& state) override {
    console_.set_status({});
    if (!state.is_finished()) return report_stop(state);
    const FitResult& result = state.result;
    if (result.ending != Ending::finished) console_.print("stopping early: " + state.cause);
    if (!state.bad_examples.empty()) {
      console_.print("left out " + plural(std::ssize(state.bad_examples), "bad example"));
    }
    line_ = fmt::format(
        "finished {}{} in ", plural(result.steps, "step"),
        resumed_at_ > 0 ? fmt::format(", the last {}", result.steps - resumed_at_) : "");
    append_duration(line_, seconds_in(Clock::now() - start_));
    append(line_, "  train_loss {:#.4g}", result.train_loss);
    if (result.validation) append_metrics(line_, *result.validation);
    append_rate(line_, result.examples_per_second);
    if (!result.out.empty()) append(line_, "  saved in {}", result.out.string());
    console_.print(line_);
  }

 private:
  void report_stop(const FitState& state) {
    if (state.result.steps == 0) return;
    line_ = fmt::format("stopped after step {} of {}: {}; ", state.result.steps, state.total_steps,
                        state.cause);
    line_ += state.result.out.empty() ? "the run has no folder, so nothing is saved"
                                      : "saved in " + state.result.out.string();
    console_.print(line_);
  }

  /// Roughly the mean of the last 20 steps: one batch's loss flickers too much to read.
  void smooth(double loss) {
    losses_ = std::min(losses_ + 1, 20);
    loss_ = losses_ == 1 ? loss : loss_ + (loss - loss_) / losses_;
  }

  /// A line that stays, for an epoch or an evaluation. Thousands of tiny epochs do not get one
  /// each.
  void report(const FitState& state, Clock::time_point now) {
    if (state.step.is_last || (++reports_ > 100 && now < next_report_)) return;
    next_report_ = now + 10s;
    line_.clear();
    append_position(line_, state);
    append(line_, "  train_loss {:#.4g}", state.result.train_loss);
    if (state.just_evaluated() && state.result.validation) {
      append_metrics(line_, *state.result.validation);
    }
    console_.print(line_);
  }

  /// Rates leave out the first step, which compiles the plan.
  void describe_figures(const FitState& state, Clock::time_point now) {
    const FitResult& result = state.result;
    figures_.clear();
    append(figures_, "loss {:#.4g}", loss_);
    if (!first_) {
      first_ = Mark{now, result.steps, result.examples_seen};
      return;
    }
    const double seconds = seconds_in(now - first_->time);
    append_rate(figures_, static_cast<double>(result.examples_seen - first_->examples) / seconds);
    figures_ += "  ";
    append_duration(figures_, seconds / static_cast<double>(result.steps - first_->steps) *
                                  static_cast<double>(state.total_steps - result.steps));
    figures_ += " left";
  }

  void print_line(const FitState& state) {
    line_.clear();
    append_position(line_, state);
    append(line_, "  {}", figures_);
    console_.print(line_);
  }

  /// In a narrow terminal, the position gives way to a percentage, and then the bar goes.
  void draw_bar(const FitState& state) {
    constexpr std::int64_t shortest = 8;
    const double share =
        static_cast<double>(state.result.steps) / static_cast<double>(state.total_steps);
    const std::int64_t room = console_.width() - std::ssize(figures_) - std::ssize("[]  ") + 1;
    line_.clear();
    append_position(line_, state);
    if (room - std::ssize(line_) < shortest) {
      line_.clear();
      append(line_, "{:3}%", static_cast<int>(100 * share));
    }
    if (const std::int64_t length = room - std::ssize(line_); length >= shortest) {
      const auto filled = static_cast<std::int64_t>(share * static_cast<double>(length));
      append(line_, " [{:=<{}}{:<{}}]", "", filled, "", length - filled);
    }
    append(line_, " {}", figures_);
    console_.set_status(line_);
  }

  Console& console_;
  Clock::time_point start_;
  std::int64_t resumed_at_ = 0;
  std::optional<Mark> first_;
  Clock::time_point next_update_;
  Clock::time_point next_report_;
  std::int64_t reports_ = 0;
  double loss_ = std::nan("");
  int losses_ = 0;
  std::string line_;
  std::string figures_;
};

}  // namespace

std::unique_ptr<FitObserver> show_progress(Console& console) {
  return std::make_unique<ProgressBar>(console);
}

}  // namespace lockstep
