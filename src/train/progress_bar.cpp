#include <algorithm>
#include <chrono>
#include <cmath>
#include <iterator>
#include <string>

#include <fmt/format.h>

#include "core/text.hpp"
#include "train/reports.hpp"

namespace lockstep {
namespace {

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

void append_position(std::string& text, const RunState& state) {
  if (state.total_epochs > 0) append(text, "epoch {}/{}  ", state.step.epoch, state.total_epochs);
  append(text, "step {}/{}", state.step.number, state.total_steps);
}

/// The loss comes first. A perplexity in the thousands needs no exponent.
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

double seconds_in(std::chrono::steady_clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace

ProgressBar::ProgressBar(Console& console, const RunState& state)
    : console_(console), state_(state) {
  line_.reserve(512);
  figures_.reserve(512);
}

void ProgressBar::update() {
  using namespace std::chrono_literals;
  const Clock::time_point now = Clock::now();
  // One batch's loss flickers too much to read, so this is roughly the mean of the last 20.
  if (!state_.result.skipped) {
    losses_ = std::min(losses_ + 1, 20);
    loss_ = losses_ == 1 ? state_.result.loss : loss_ + (state_.result.loss - loss_) / losses_;
  }
  if (state_.just_evaluated() || state_.step.ends_epoch) print_epoch(now);
  if (now < next_update_) return;
  describe_figures(now);
  line_.clear();
  append_position(line_, state_);
  if (console_.is_terminal()) {
    draw_bar();
    next_update_ = state_.step.number == first_->steps ? now : now + 100ms;
  } else {
    append(line_, "  {}", figures_);
    console_.print(line_);
    // Lines come often while the user checks that the job is alive, and then once a minute.
    next_update_ = now + std::clamp<Clock::duration>((now - start_) / 10, 10s, 60s);
  }
}

void ProgressBar::finish(const Stop& stop, const std::filesystem::path& folder,
                         const Failures& failures) {
  console_.set_status({});
  const std::int64_t steps = state_.step.number;
  if (!stop.finishes_run()) {
    if (steps == 0) return;
    return console_.print(fmt::format("stopped after step {} of {}: {}; {}", steps,
                                      state_.total_steps, stop.cause,
                                      folder.empty() ? "the run has no folder, so nothing is saved"
                                                     : "saved in " + folder.string()));
  }
  if (stop.ending != Ending::finished) console_.print("stopping early: " + stop.cause);
  if (!state_.bad_examples.empty()) {
    console_.print("left out " + plural(std::ssize(state_.bad_examples), "bad example"));
  }
  if (failures.count > 0) {
    line_ = fmt::format("time lost to {}: ", plural(failures.count, "failure"));
    append_duration(line_, failures.seconds);
    console_.print(line_);
  }
  line_ = fmt::format("finished {}{} in ", plural(steps, "step"),
                      resumed_at_ > 0 ? fmt::format(", the last {}", steps - resumed_at_) : "");
  append_duration(line_, seconds_in(Clock::now() - start_));
  append(line_, "  train_loss {:#.4g}", state_.train_loss);
  if (state_.evaluations.latest) append_metrics(line_, *state_.evaluations.latest);
  append_rate(line_, state_.speed.examples_per_second);
  if (!folder.empty()) append(line_, "  saved in {}", folder.string());
  console_.print(line_);
}

/// Prints a line that stays, for an epoch or an evaluation. Thousands of tiny epochs do not get one
/// each.
void ProgressBar::print_epoch(Clock::time_point now) {
  if (state_.step.is_last || (++epoch_lines_ > 100 && now < next_epoch_line_)) return;
  next_epoch_line_ = now + std::chrono::seconds(10);
  line_.clear();
  append_position(line_, state_);
  append(line_, "  train_loss {:#.4g}", state_.train_loss);
  if (state_.just_evaluated()) append_metrics(line_, state_.evaluations.latest.value());
  console_.print(line_);
}

/// Rates leave out the first step, which compiles the plan.
void ProgressBar::describe_figures(Clock::time_point now) {
  const std::int64_t steps = state_.step.number;
  figures_.clear();
  append(figures_, "loss {:#.4g}", loss_);
  if (!first_) {
    first_ = Mark{now, steps, state_.examples_seen};
    return;
  }
  const double seconds = seconds_in(now - first_->time);
  append_rate(figures_, static_cast<double>(state_.examples_seen - first_->examples) / seconds);
  figures_ += "  ";
  append_duration(figures_, seconds / static_cast<double>(steps - first_->steps) *
                                static_cast<double>(state_.total_steps - steps));
  figures_ += " left";
}

/// In a narrow terminal, the position gives way to a percentage, and then the bar goes.
void ProgressBar::draw_bar() {
  constexpr std::int64_t shortest = 8;
  const double share =
      static_cast<double>(state_.step.number) / static_cast<double>(state_.total_steps);
  const std::int64_t room = console_.width() - std::ssize(figures_) - std::ssize("[]  ") + 1;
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

}  // namespace lockstep
