#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/core/api.hpp>
#include <lockstep/data/source.hpp>
#include <lockstep/optim/schedule.hpp>
#include <lockstep/train/callback.hpp>
#include <lockstep/train/results.hpp>

namespace lockstep {

/// When a run with a folder saves. It always saves when it stops early.
struct CheckpointOptions {
  /// If false, there is no checkpoint at intervals or at the end, and one of the best evaluation
  /// only with `Monitor::patience`.
  bool enabled = true;
  /// The time between checkpoints. Without one, they come as often as 1% of the job's time allows.
  std::optional<std::chrono::milliseconds> interval;
  /// If not 0, the steps between checkpoints, in place of `interval`.
  std::int64_t steps = 0;
  /// How many of the newest stay, besides the best.
  std::int64_t keep = 3;
};

/// Which evaluation is the best, and how long to wait for a better one.
struct Monitor {
  /// One of `Evaluation::metrics`.
  std::string metric = "loss";
  bool higher_is_better = false;
  /// The run ends after this many evaluations in a row that are no better. With 0, never.
  /// With any patience, the trainer and the run's model end with the best evaluation's weights.
  std::int64_t patience = 0;
};

/// Something that shapes the training, so that a run refuses to resume with another value.
struct Setting {
  /// The run stores it under this name, such as "dropout", and messages call it so.
  std::string name;
  /// Empty means that it is not given.
  std::string value;
  /// It may change when the run is made longer.
  bool follows_length = false;
};

struct FitOptions {
  /// The length of the run: give one of the two. More than before extends a run.
  std::int64_t epochs = 0;
  std::int64_t steps = 0;
  /// The global batch size, over all ranks.
  std::int64_t batch_size = 128;
  bool shuffle = true;
  /// Measures each rank's speed, and divides the batch so that all finish together. The examples
  /// of a step stay the same.
  bool balance = false;
  data::ShardBy shard_by = data::ShardBy::example;
  /// How many distinct bad examples are left out before the run fails.
  std::int64_t skip_bad = 0;
  // This and the monitor are spelled out, or GCC 12 takes them for uninitialized in a caller's
  // braces.
  optim::Schedule schedule = optim::Schedule();
  data::Dataset validation;
  /// Steps between evaluations. With 0, each epoch. The last step is always followed by one.
  std::int64_t eval_every = 0;
  Monitor monitor = Monitor();
  /// Steps between the lines of metrics.jsonl. The first step and evaluations always get one.
  std::int64_t log_every = 10;
  /// Steps between comparisons of the replicas. The last step is always followed by one.
  std::int64_t check_every = 500;
  /// The run's folder, which only rank 0 touches. If it holds this run, the run resumes. Without
  /// one, nothing is written.
  std::filesystem::path out;
  /// Where `out` already holds a run, starts anew in "OUT-2", "OUT-3" and so on.
  bool number_out = false;
  /// Files to keep in the run's folder: their bytes by name. They are written before step 1, and
  /// never over a file with other bytes, except that a run that resumes renews its config.toml.
  std::map<std::string, std::string> files;
  /// Large files to keep there too: their paths by name. A run that has a checkpoint keeps its
  /// copies.
  std::map<std::string, std::filesystem::path> copies;
  /// What a resumed run must share with its start, beyond what `fit` sees for itself: the data, the
  /// variables' names and shapes, the trainer's options, the batch size and the schedule.
  std::vector<Setting> settings;
  CheckpointOptions checkpoints;
  /// Saves and stops after this step. A resumed job does not stop there again. 0 means never.
  std::int64_t stop_at_step = 0;
  /// Stops this long after the call, with at least one step taken.
  std::optional<std::chrono::milliseconds> max_time;
  /// Called on every rank, in this order.
  std::vector<Callback> callbacks;
  /// Writes trace.json, a timeline of all ranks' steps, to the run's folder.
  bool trace = false;
  /// Times every operation of the step, and prints them in the end.
  bool profile = false;
};

/// Why `fit` returned.
enum class Ending : std::uint8_t {
  /// After the last step.
  finished,
  /// By `Monitor::patience`. The run is finished too.
  patience,
  /// By `stop_at_step`.
  step,
  /// By `request_stop`.
  request,
  /// By Ctrl-C.
  interrupt,
  /// By SIGUSR1, SIGTERM or SIGHUP, or because the output was closed.
  signal,
  /// By `max_time`, or shortly before SLURM's limit.
  time,
  /// By a callback. The run is finished too.
  callback,
};

/// The best evaluation of a run, by `Monitor::metric`.
struct Best {
  std::int64_t step = 0;
  double value = 0;
};

/// What a run came to, across resumes. It is the same on all ranks.
struct FitResult {
  Ending ending = Ending::finished;
  std::int64_t steps = 0;
  /// The steps that changed nothing, since they had no target or were not finite.
  std::int64_t skipped_steps = 0;
  std::int64_t examples_seen = 0;
  /// The mean over the last epoch's targets, leaving out skipped steps; NaN if there were none.
  double train_loss = 0;
  /// The last evaluation, or with `Monitor::patience` the best.
  std::optional<Evaluation> validation;
  std::optional<Best> best;
  /// These three describe the steps since the last resume. The first two are the slowest rank's,
  /// with the wait for input and without evaluations.
  double median_step_ms = 0;
  double examples_per_second = 0;
  StepSplit step_split_ms;
  /// Each rank's hash of its replica, once the run is finished.
  std::vector<std::uint64_t> replica_hashes;
  /// The run's folder, if it has one.
  std::filesystem::path out;

  /// Whether there is work left, which the same call goes on with.
  bool stopped() const {
    return ending != Ending::finished && ending != Ending::patience && ending != Ending::callback;
  }
};

/// Whether a folder holds trained weights for `fit` to go on from, so that it needs no first ones.
LOCKSTEP_API bool has_progress(const std::filesystem::path& out);

/// Asks the job that trains in a folder to save and stop, from any host that sees the folder.
/// Returns a description of that job, or nothing if there is none.
LOCKSTEP_API std::optional<std::string> request_stop(const std::filesystem::path& out);

}  // namespace lockstep
