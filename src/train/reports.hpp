// What a run tells people and programs: the progress bar, the log of metrics, and the files that it
// leaves when it ends. What these classes are given must outlive them.
#pragma once

#include <chrono>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/train/trainer.hpp>

#include "checkpoint/run.hpp"
#include "io/events.hpp"
#include "train/stop_conditions.hpp"

namespace lockstep {

/// Shows a bar on a terminal or plain lines in a log, and the results in the end. It involves no
/// other rank, so it may follow the clock.
class ProgressBar {
 public:
  ProgressBar(Console& console, const RunState& state);
  /// An error's message then starts on a clean line.
  ~ProgressBar() { console_.set_status({}); }
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  /// Comes after each step, and allocates nothing.
  void update();
  void finish(const Stop& stop, const std::filesystem::path& folder, const Failures& failures);

 private:
  using Clock = std::chrono::steady_clock;
  /// How far the run had come at one moment.
  struct Mark {
    Clock::time_point time;
    std::int64_t steps = 0;
    std::int64_t examples = 0;
  };

  void print_epoch(Clock::time_point now);
  void describe_figures(Clock::time_point now);
  void draw_bar();

  Console& console_;
  const RunState& state_;
  Clock::time_point start_ = Clock::now();
  std::int64_t resumed_at_ = state_.step.number;
  std::optional<Mark> first_;
  Clock::time_point next_update_;
  Clock::time_point next_epoch_line_;
  std::int64_t epoch_lines_ = 0;
  /// A moving average of the loss, and how many steps it is over.
  double loss_ = std::nan("");
  int losses_ = 0;
  std::string line_;
  std::string figures_;
};

/// Writes metrics.jsonl and TensorBoard's events. Programs read both, so their names stay.
class MetricsLog {
 public:
  /// It does nothing on a rank that has no folder and could not rescue the run.
  MetricsLog(std::int64_t every, Run& run, const Timeline& timeline, std::int64_t resumed_at);

  /// Comes after each step. It allocates only for the first line and for evaluations.
  void record(const RunState& state);

 private:
  struct Key {
    std::string plain;
    std::string quoted;
  };

  void add_named_losses(const NamedLosses& losses);
  void add(std::string_view quoted_key, std::string_view group, std::string_view name,
           double value);

  std::int64_t every_;
  Run& run_;
  const Timeline& timeline_;
  std::int64_t resumed_at_;
  std::string line_;
  /// They are made for the first line, so that no later one allocates.
  std::vector<Key> loss_keys_;
  io::EventEncoder events_;
  /// These two cover the steps since the last line.
  double seconds_ = 0;
  std::int64_t examples_ = 0;
};

/// The options' files, and what a predictor must know to treat examples as validation does.
RunFolder::Files files_to_keep(const data::Source& source, const FitOptions& options);

FitResult result_of(Run& run, Ending ending, const std::vector<std::uint64_t>& replica_hashes);

// All ranks call these two together.
/// Writes a finished run's model and summary, or else why the job stopped. `model_step` is the step
/// of the trainer's weights, if that is not the last. `graph_replays` are those of this job.
void write_outcome(Trainer& trainer, Run& run, const FitOptions& options, const FitResult& result,
                   const Stop& stop, std::optional<std::int64_t> model_step,
                   std::optional<std::int64_t> graph_replays);
FitResult report_already_finished(Trainer& trainer, Run& run);

}  // namespace lockstep
