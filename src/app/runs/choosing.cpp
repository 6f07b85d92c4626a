#include "app/runs/choosing.hpp"

#include <string>
#include <system_error>
#include <utility>

#include <fmt/core.h>

#include "app/config_file.hpp"
#include "app/option_tables.hpp"
#include "app/pretrained.hpp"
#include "app/runs/finding.hpp"
#include "app/saved_run.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;

bool gives(const CommandLine& line, std::string_view name) {
  return line.options.contains(find_option(name));
}

template <class T>
T value_in(const Layer& layer, std::string_view name) {
  const auto found = layer.find(find_option(name));
  return found != layer.end() ? std::get<T>(found->second) : T();
}

void refuse_second_model(const CommandLine& line) {
  for (const std::string_view name : {"model", "init", "classes", "loss"}) {
    if (line.run.empty() || !gives(line, name)) continue;
    throw InputError(fmt::format(
        "--{} does not go with the run {}, which has its own.\nGive either a run's folder, or "
        "--model with --init.",
        name, line.run.string()));
  }
}

void require_data(const CommandLine& line) {
  if (!find_option("data")->applies_to(line.command->id) || gives(line, "data")) return;
  throw InputError(fmt::format("{} has no examples.\nGive --data.", line.command->name));
}

/// The run that RUN or --init names, if any.
std::optional<RunPath> run_of(const CommandLine& line) {
  const fs::path path =
      line.run.empty() ? fs::path(value_in<std::string>(line.options, "init")) : line.run;
  std::optional<RunPath> run = find_run(path);
  if (!run && !line.run.empty()) reject_folder(line.run);
  if (gives(line, "checkpoint") && (!run || run->names_weights())) {
    throw InputError(
        "--checkpoint chooses among the weights of a run.\nGive the run's folder, and no file of "
        "weights.");
  }
  return run;
}

/// Without --data, or with a share of it, `eval` means the run's validation set.
bool scores_own_split(const CommandLine& line) {
  return line.command->id == in_eval &&
         (!gives(line, "data") || value_in<double>(line.options, "val-split") > 0);
}

/// Another share, or another seed, would hold out examples that the run was trained on.
void require_same_draw(const CommandLine& line, const fs::path& run, const Layer& training) {
  const bool is_random = value_in<double>(training, "val-split") > 0;
  for (const std::string_view name : {"val-split", "seed"}) {
    if (!gives(line, name) || training.empty() || (name == "seed" && !is_random)) continue;
    const Value& value = line.options.at(find_option(name));
    const auto own = training.find(find_option(name));
    if (own != training.end() && own->second == value) continue;
    throw InputError(fmt::format(
        "--{} {} would not hold out the validation set of {}, which had {}.\nLeave it out.", name,
        format_value(value), run.string(),
        own != training.end() ? fmt::format("--{} {}", name, format_value(own->second))
                              : fmt::format("no --{}", name)));
  }
}

RecordedSplit recorded_split(const SharedRun& folder, const SavedRun& run) {
  const std::optional<std::uint64_t> fingerprint = read_validation_fingerprint(folder.path());
  if (!fingerprint) {
    throw InputError(fmt::format("the run {} had no validation set.\nGive one with --data.",
                                 folder.name().string()));
  }
  return {folder.name(), *fingerprint, run.split_digest.value_or("")};
}

/// The run's model and batch sizes, and for its own validation set all that says how to read that.
Layer inherit(const SavedRun& run, const Layer& training, const CommandLine& line) {
  std::vector<std::string_view> names{"batch-size", "micro-batch", "data-dir", "input-key",
                                      "input-shape"};
  if (line.command->id == in_eval) names.insert(names.end(), {"seed", "label-key"});
  if (scores_own_split(line)) {
    for (const Option& option : data_options()) {
      const bool names_files = option.kind() == Kind::path || option.kind() == Kind::paths;
      if (!names_files || !gives(line, "data")) names.push_back(option.name);
    }
  }
  Layer layer = run.model;
  for (const std::string_view name : names) {
    const auto found = training.find(find_option(name));
    if (found != training.end()) layer.insert(*found);
  }
  // The user's own --model is not the run's to name.
  if (gives(line, "model")) layer.erase(find_option("model"));
  return layer;
}

std::vector<fs::path> inputs_of(const fs::path& run, const Layer& training) {
  std::vector<fs::path> inputs{run / "checkpoints"};
  for (const char* name : {"config.toml", "encoding.json", "metrics.jsonl", "model.json",
                           "model.safetensors", "model.toml", "run.json", "summary.json"}) {
    inputs.push_back(run / name);
  }
  for (const std::string_view name : {"data", "val-data"}) {
    for (const std::string& path : value_in<std::vector<std::string>>(training, name)) {
      inputs.emplace_back(path);
    }
  }
  for (const std::string_view name : {"labels", "val-labels"}) {
    inputs.emplace_back(value_in<std::string>(training, name));
  }
  return inputs;
}

[[noreturn]] void reject_no_model(const CommandLine& line) {
  throw InputError(
      fmt::format("{} needs a trained model.\nGive a run's folder, or --model with --init.",
                  line.command->name));
}

}  // namespace

void reject_folder(const fs::path& folder) {
  if (std::error_code ignored; fs::exists(folder / "run.json", ignored)) {
    throw InputError(
        fmt::format("{} has no model.json.\nGive --model, and its model.safetensors with --init.",
                    folder.string()));
  }
  throw InputError(fmt::format(
      "{} is not a run's folder.\nGive the folder that training saved, or --model with --init.",
      folder.string()));
}

ModelChoice choose_model(Communicator& communicator, CommandLine line) {
  refuse_second_model(line);
  const std::optional<RunPath> path = communicator.rank() == 0 ? run_of(line) : std::nullopt;
  const SharedRun folder(communicator, path ? path->folder : fs::path());
  if (!folder) {
    if (!gives(line, "model") || !gives(line, "init")) reject_no_model(line);
    require_data(line);
    Resolved resolved = resolve(line);
    settle_pretrained(communicator, line, resolved);
    return {.resolved = std::move(resolved)};
  }

  const SavedRun run = read_run(folder.path());
  if (run.find("model") == nullptr && !gives(line, "model")) reject_folder(folder.name());
  const Layer training = read_training_options(folder.path());
  if (line.command->id != in_eval || training.empty()) require_data(line);
  if (gives(line, "labels") && !gives(line, "data")) {
    throw InputError("--labels has no examples.\nGive their file with --data.");
  }
  SavedWeights weights;
  if (path) weights = path->read_weights(value_in<std::string>(line.options, "checkpoint"));
  line.options[find_option("init")] = communicator.broadcast_text(weights.file.string());
  std::optional<RecordedSplit> split;
  const bool is_own_split = scores_own_split(line);
  if (is_own_split) {
    require_same_draw(line, folder.name(), training);
    split = recorded_split(folder, run);
  }
  Resolved resolved = resolve(line, inherit(run, training, line));
  if (weights.file != folder.name() / "model.safetensors") {
    resolved.notices.push_back("using " + resolved.settings.init.string());
  }
  return {.resolved = std::move(resolved),
          .history = {.encoding = run.encoding,
                      .resumes = is_own_split,
                      .is_from_first_release = !run.split_digest},
          .split = std::move(split),
          .run_inputs = inputs_of(folder.name(), training),
          .variables = std::move(weights.variables)};
}

}  // namespace lockstep::app
