#include <cmath>
#include <iterator>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "train/reports.hpp"

namespace lockstep {

MetricsLog::MetricsLog(std::int64_t every, Run& run, const Timeline& timeline,
                       std::int64_t resumed_at)
    : every_(every), run_(run), timeline_(timeline), resumed_at_(resumed_at) {
  line_.reserve(512);
}

void MetricsLog::record(const RunState& state) {
  const StepInfo& step = state.step;
  // A postponed step was taken by an earlier job.
  if (step.number > resumed_at_) {
    seconds_ += timeline_.last_step().total;
    examples_ += state.result.examples;
  }
  const bool is_due = step.includes(1) || step.is_multiple_of(every_) || step.ends_epoch ||
                      step.is_last || state.just_evaluated();
  if (!is_due || (run_.folder() == nullptr && run_.rescue() == nullptr)) return;

  // The line is built by hand, since a JSON object would allocate in every logged step.
  line_.clear();
  fmt::format_to(std::back_inserter(line_), R"({{"step":{},"epoch":{})", step.number, step.epoch);
  add(R"("loss")", "train", "loss", state.result.loss);
  add_named_losses(state.result.losses);
  add(R"("lr")", "train", "lr", step.lr);
  add(R"("gradient_norm")", "train", "gradient_norm", state.result.gradient_norm);
  if (step.ends_epoch || step.is_last) {
    add(R"("train_loss")", "train", "epoch_loss", state.train_loss);
  }
  if (state.just_evaluated()) {
    for (const auto& [name, value] : state.evaluations.latest.value().metrics) {
      add(dump_json("val_" + name), "validation", name, value);
    }
  }
  // The speed stays out of metrics.jsonl, which is the same whenever a run is repeated.
  if (seconds_ > 0) {
    events_.add("train", "examples_per_second", static_cast<double>(examples_) / seconds_);
  }
  seconds_ = 0;
  examples_ = 0;
  run_.log(line_ += "}\n", events_.finish(step.number));
}

/// The prefix keeps a loss named "lr" or "step" apart from the other keys.
void MetricsLog::add_named_losses(const NamedLosses& losses) {
  const std::span<const std::string> names = losses.names();
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (index == loss_keys_.size()) {
      const std::string key = "loss_" + names[index];
      loss_keys_.push_back({key, dump_json(key)});
    }
    add(loss_keys_[index].quoted, "train", loss_keys_[index].plain, losses.at(names[index]));
  }
}

void MetricsLog::add(std::string_view quoted_key, std::string_view group, std::string_view name,
                     double value) {
  if (std::isfinite(value)) {
    fmt::format_to(std::back_inserter(line_), ",{}:{}", quoted_key, value);
  } else {
    fmt::format_to(std::back_inserter(line_), ",{}:null", quoted_key);
  }
  events_.add(group, name, value);
}

}  // namespace lockstep
