// A run's curves, in metrics.jsonl and for TensorBoard. Programs read both, so names stay.
#include <chrono>
#include <cmath>
#include <iterator>
#include <span>
#include <string>
#include <vector>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "io/events.hpp"
#include "train/fit/observers.hpp"
#include "train/fit/run_folder.hpp"

namespace lockstep {
namespace {

std::string quote(const std::string& key) {
  return Json(key).dump(-1, ' ', false, Json::error_handler_t::replace);
}

class StepLog final : public FitObserver {
 public:
  StepLog(std::int64_t every, RunFolder& folder) : every_(every), folder_(folder) {
    line_.reserve(512);
  }

  std::uint16_t before_step() override {
    step_began_ = Clock::now();
    return 0;
  }

  void after_step(FitState& state) override {
    seconds_ += std::chrono::duration<double>(Clock::now() - step_began_).count();
    examples_ += state.last.examples;
  }

  void review(FitState& state) override {
    const bool due = state.step.includes(1) || state.step.is_multiple_of(every_) ||
                     state.step.ends_epoch || state.just_evaluated() || state.step.is_last;
    if (!due) return;
    // Built by hand, since a JSON object would allocate in every logged step.
    line_.clear();
    fmt::format_to(std::back_inserter(line_), R"({{"step":{},"epoch":{})", state.result.steps,
                   state.step.epoch);
    add_values(state);
    add_throughput();
    folder_.log(line_ += "}\n", events_.finish(state.result.steps));
  }

 private:
  using Clock = std::chrono::steady_clock;

  struct Key {
    std::string plain;
    std::string quoted;
  };

  void add_values(const FitState& state) {
    add(R"("loss")", "train", "loss", state.last.loss);
    add_named_losses(state.last.losses);
    add(R"("lr")", "train", "lr", state.step.lr);
    add(R"("gradient_norm")", "train", "gradient_norm", state.last.gradient_norm);
    if (state.step.ends_epoch || state.step.is_last) {
      add(R"("train_loss")", "train", "epoch_loss", state.result.train_loss);
    }
    if (!state.just_evaluated() || !state.result.validation) return;
    for (const auto& [name, value] : state.result.validation->metrics) {
      add(quote("val_" + name), "validation", name, value);
    }
  }

  /// The prefix keeps a loss named "lr" or "step" from the other keys.
  void add_named_losses(const NamedLosses& losses) {
    const std::span<const std::string> names = losses.names();
    for (std::size_t index = 0; index < names.size(); ++index) {
      if (index == loss_keys_.size()) {
        const std::string key = "loss_" + names[index];
        loss_keys_.push_back({key, quote(key)});
      }
      add(loss_keys_[index].quoted, "train", loss_keys_[index].plain, losses.at(names[index]));
    }
  }

  /// Not in metrics.jsonl, which is the same whenever a run is repeated.
  void add_throughput() {
    if (seconds_ > 0) {
      events_.add("train", "examples_per_second", static_cast<double>(examples_) / seconds_);
    }
    seconds_ = 0;
    examples_ = 0;
  }

  void add(std::string_view quoted_key, std::string_view group, std::string_view name,
           double value) {
    if (std::isfinite(value)) {
      fmt::format_to(std::back_inserter(line_), ",{}:{}", quoted_key, value);
    } else {
      fmt::format_to(std::back_inserter(line_), ",{}:null", quoted_key);
    }
    events_.add(group, name, value);
  }

  std::int64_t every_;
  RunFolder& folder_;
  std::string line_;
  /// Made for the first line, so that no later one allocates.
  std::vector<Key> loss_keys_;
  io::EventEncoder events_;
  Clock::time_point step_began_;
  /// Of the steps since the last line.
  double seconds_ = 0;
  std::int64_t examples_ = 0;
};

}  // namespace

std::unique_ptr<FitObserver> log_steps(const FitOptions& options, RunFolder& folder) {
  return std::make_unique<StepLog>(options.log_every, folder);
}

}  // namespace lockstep
