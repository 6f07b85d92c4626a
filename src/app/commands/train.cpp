// The commands `train` and `stop`. Training opens the data, builds the model and calls
// `Trainer::fit`. The same command line starts a run and resumes it.
#include <algorithm>
#include <chrono>
#include <ctime>
#include <sstream>

#include <fmt/chrono.h>
#include <fmt/ranges.h>

#include <lockstep/models/torch_module.hpp>
#include <lockstep/train/fit.hpp>
#include <lockstep/train/stopping.hpp>
#include <lockstep/train/trainer.hpp>

#include "app/adapters.hpp"
#include "app/commands.hpp"
#include "app/config_file.hpp"
#include "app/data/data.hpp"
#include "app/language.hpp"
#include "app/pretrained.hpp"
#include "app/runs/runs.hpp"
#include "checkpoint/initial_weights.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"

namespace lockstep::app {
namespace {

/// Drops a model file's empty lines, comment lines and indentation, which may change on resuming.
std::string essential_lines(const std::string& text) {
  constexpr const char* spaces = " \t\r";
  std::istringstream lines(text);
  std::string kept;
  for (std::string line; std::getline(lines, line);) {
    const std::size_t first = line.find_first_not_of(spaces);
    if (first == std::string::npos || line[first] == '#') continue;
    kept += line.substr(first, line.find_last_not_of(spaces) + 1 - first) + '\n';
  }
  return kept;
}

std::string stored_value(const Resolved& resolved, const Option& option) {
  if (option.name == "model" && !resolved.architecture.text().empty()) {
    return essential_lines(resolved.architecture.text());
  }
  if (const models::TorchModule* module = resolved.architecture.torch_module();
      module != nullptr && option.name == "model") {
    return fmt::format("the graph {:016x}", module->fingerprint());
  }
  const auto found = resolved.values.find(&option);
  if (found == resolved.values.end()) return "";
  // For a flag without a default, off is the same as not given.
  const bool is_off = found->second == Value(false);
  return is_off && option.fallback.empty() ? "" : format_value(found->second);
}

/// Throws InputError for a --monitor that the model does not report.
Monitor monitor_of(const Resolved& resolved) {
  const Settings& settings = resolved.settings;
  const bool by_accuracy = settings.monitor == MonitoredMetric::accuracy;
  if (by_accuracy && is_regression(settings.loss)) {
    reject("a model with --loss {} has no accuracy.\nGive --monitor loss.",
           resolved.values.get("loss"));
  }
  return {by_accuracy ? "accuracy" : "loss", by_accuracy, settings.patience};
}

/// Returns the options that must not change when the run resumes. run.json stores them, so they
/// hold no prose: an option without a value is an empty string.
std::vector<Setting> fixed_settings(const Resolved& resolved) {
  std::vector<Setting> settings;
  // The first difference is reported, so options that the user typed come before those of recipes.
  for (const bool given : {true, false}) {
    for (const Option* option : all_options()) {
      if (option->on_resume == OnResume::free || !option->applies_to(in_train) ||
          resolved.given.contains(option) != given) {
        continue;
      }
      settings.push_back(
          {.name = fmt::format("--{}", option->name),
           .value = stored_value(resolved, *option),
           .follows_length = option->on_resume == OnResume::follows_length && !given});
    }
  }
  return settings;
}

/// Returns the command line for a shell, with `out` as its --out if it had none.
std::string resume_command(const CommandLine& line, const Settings& settings,
                           const std::filesystem::path& out) {
  std::vector<std::string> words = line.words;
  if (settings.out.empty()) words.insert(words.end(), {"--out", out.string()});
  for (std::string& word : words) word = shell_quote(word_without_secrets(word));
  return fmt::to_string(fmt::join(words, " "));
}

models::Task task_for(Communicator& communicator, const Resolved& resolved,
                      const data::Source& source) {
  models::Task task = task_of(resolved, source.encoding());
  const data::Field& label = source.fields().back();
  task.input = source.fields().front().shape;
  task.packed = resolved.settings.language_model && is_packed(source);
  if (resolved.architecture.torch_module() != nullptr) {
    // Synthetic data has no encoding that would list its inputs.
    if (source.size() == data::Source::endless) task.inputs.clear();
    if (label.classes > 0) task.classes = label.classes;
  }
  if (!task.classes) task.classes = label.classes > 0 ? label.classes : label.shape.elements();
  std::vector<float>& weights = task.objective.class_weights;
  if (resolved.settings.balances_classes) {
    weights = balanced_class_weights(communicator, source, *task.classes);
  } else if (!weights.empty() && std::ssize(weights) != *task.classes) {
    reject("--class-weights has {}, and there are {} classes.\nGive one for each, in their order.",
           plural(std::ssize(weights), "weight"), *task.classes);
  }
  return task;
}

std::string format_weights(const std::vector<float>& weights) {
  std::vector<std::string> texts;
  for (const float weight : weights) texts.push_back(fmt::format("{:.3g}", weight));
  return format_list(texts, 20);
}

/// Returns the default of --out, such as "runs/cnn-20260131-093000".
std::filesystem::path new_folder(const Settings& settings) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  if (localtime_r(&now, &local) == nullptr) {
    fail("the clock gives no date to name the run after.\nName a folder with --out.");
  }
  std::error_code ignored;
  const std::filesystem::path name = std::filesystem::is_directory(settings.model, ignored)
                                         ? std::filesystem::canonical(settings.model).filename()
                                         : settings.model.stem();
  return fmt::format("runs/{}-{:%Y%m%d-%H%M%S}", name.string(), local);
}

FitOptions fit_options(const Settings& settings, const data::Split& data) {
  CheckpointOptions checkpoints = settings.checkpoint_every;
  checkpoints.keep = settings.keep_checkpoints;
  return {.epochs = settings.epochs,
          .steps = settings.steps,
          .batch_size = settings.batch_size,
          .shuffle = settings.shuffle,
          .balance = settings.balance,
          .shard_by = settings.shard_by,
          .skip_bad = settings.skip_bad,
          .schedule = schedule_of(settings, *data.train),
          .validation = data.validation,
          .eval_every = settings.eval_every,
          .log_every = settings.log_every,
          .out = settings.out.empty() ? new_folder(settings) : settings.out,
          .number_out = settings.out.empty(),
          .checkpoints = checkpoints,
          .stop_at_step = settings.stop_at_step,
          .trace = settings.trace,
          .profile = settings.profile};
}

/// A resumed run reads its data with the encoding that it stored. That can cause errors that a new
/// run would not get, so the message says so.
data::Split open_training_data(Communicator& communicator, const Origin& origin) {
  try {
    return open_data(origin.resolved, communicator, origin.history);
  } catch (const InputError& error) {
    if (!origin.history.resumes) throw;
    reject(
        "{}\n{} holds a run, which can only go on with its own data and options. To resume it, "
        "give only its --out. For a new run, give another --out.",
        error.what(), origin.resolved.settings.out.string());
  }
}

FitResult fit(Communicator& communicator, Origin origin) {
  const auto start = std::chrono::steady_clock::now();
  Resolved& resolved = origin.resolved;
  Strategy strategy(communicator, strategy_options(resolved.settings));
  fit_context_to_data(communicator, resolved);
  const data::Split data = open_training_data(communicator, origin);
  if (!origin.history.resumes) {
    require_pixels(resolved, *data.train);
    require_two_classes(communicator, *data.train);
  }
  if (origin.init_data && data.validation) {
    origin.init_data->require_unseen(communicator, resolved.settings, *data.validation);
  }
  fit_warmup_to_run(resolved, *data.train);

  Settings settings = with_scaled_rates(resolved.settings);
  const bool resumes = holds_on_rank_zero(
      communicator, [&] { return !settings.out.empty() && has_progress(settings.out); });
  // A run that has a checkpoint no longer needs its initial weights, which may be gone.
  const auto is_init_gone = [&] { return !is_present(settings.init); };
  if (resumes && holds_on_rank_zero(communicator, is_init_gone)) settings.init.clear();
  const models::Task task = task_for(communicator, resolved, *data.train);
  FitOptions options = fit_options(settings, data);
  options.monitor = monitor_of(resolved);
  options.settings = fixed_settings(resolved);
  const SplitDigest digest = digest_of_split(communicator, settings);
  // A digest of file times is not compared, since the data may be copied between jobs.
  if (digest.is_of_contents) options.settings.push_back({"data-digest", digest.text});
  with_weights_on_rank_0(communicator, [&] {
    options.files = files_to_keep(resolved, task, data.train->encoding(), digest.text);
    options.copies = files_to_copy(resolved);
  });

  strategy.print(strategy.description());
  for (const std::string& notice : resolved.notices) strategy.print(notice);
  if (settings.scale_lr > 0) {
    strategy.print(fmt::format(
        "the learning rate is scaled from {:g} at a batch of {} to {:g} at {}; warm-up steps: {}",
        resolved.settings.lr, settings.scale_lr, settings.lr, settings.batch_size,
        options.schedule.warmup_steps));
  }
  if (settings.balances_classes) {
    strategy.print("the class weights are " + format_weights(task.objective.class_weights));
  }
  const Model model = resolved.architecture.model(task);
  if (settings.init.empty() && settings.base.empty() && !resumes)
    require_trainable_head(model, settings.freeze, settings.train_only);
  TrainerOptions training = trainer_options(settings);
  training.init_classes = origin.init_classes(data.train->encoding(), task.classes.value_or(0));
  training.resumes = resumes;
  Trainer trainer(strategy, model, optimizer_of(settings), training);
  if (settings.max_time.count() > 0) {
    options.max_time = std::chrono::floor<std::chrono::milliseconds>(
        start + settings.max_time - std::chrono::steady_clock::now());
  }
  // The data is read now, so that nothing can fail or wait once the run is saved.
  const std::string advice = advice_on_targets(communicator, settings, *data.train);
  FitResult result = trainer.fit(data.train, options);
  if (!advice.empty()) strategy.print(advice);
  return result;
}

FitResult fit_on_threads(const Communicator& processes, const Origin& origin) {
  if (processes.size() > 1) {
    reject(
        "--replicas runs its ranks in one process, and {} were launched.\nLeave out either "
        "--replicas or the launcher.",
        processes.size());
  }
  FitResult result;
  run_on_threads(static_cast<int>(origin.resolved.settings.replicas), [&](Communicator& replicas) {
    FitResult own = fit(replicas, origin);
    if (replicas.rank() == 0) result = std::move(own);
  });
  return result;
}

}  // namespace

void train(Communicator& communicator, const CommandLine& line) {
  const Origin origin = find_origin(communicator, line);
  const Resolved& resolved = origin.resolved;
  // Mistakes in these should be reported before the data is read.
  monitor_of(resolved);
  optimizer_of(resolved.settings);
  require_same_options(communicator, resolved.values);
  FitResult result;
  try {
    result = resolved.settings.replicas > 1 ? fit_on_threads(communicator, origin)
                                            : fit(communicator, origin);
  } catch (const InputError& error) {
    rethrow_with_layers(error, resolved);
  }
  if (line.caller != nullptr) line.caller->fit = result;
  if (!result.stopped() || line.caller != nullptr) return;
  throw Stopped(fmt::format("to resume the run, launch this on any number of ranks:\n{}",
                            resume_command(line, resolved.settings, result.out)));
}

void stop(Communicator& communicator, const CommandLine& line) {
  if (line.run.empty()) reject("stop needs a run's folder.\nGive the job's --out.");
  if (communicator.rank() != 0) return;
  if (std::error_code ignored; !std::filesystem::is_directory(line.run, ignored)) {
    reject("{} is not a folder.\nGive the job's --out.", line.run.string());
  }
  const std::optional<std::string> job = request_stop(line.run);
  if (!job) reject("no job is running in {}", line.run.string());
  print_result(fmt::format("asked {} to save and exit\n", *job));
}

}  // namespace lockstep::app
