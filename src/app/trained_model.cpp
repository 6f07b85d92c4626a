#include "app/trained_model.hpp"

#include <algorithm>
#include <iostream>
#include <system_error>

#include <fmt/core.h>

#include <lockstep/app/runs.hpp>
#include <lockstep/io/safetensors.hpp>

#include "app/commands.hpp"
#include "app/data/reading.hpp"
#include "app/saved_run.hpp"
#include "app/wiring.hpp"

namespace lockstep::app {
namespace {

bool gives(const CommandLine& line, std::string_view name) {
  return line.options.contains(find_option(name));
}

void check_choice_of_model(const CommandLine& line) {
  if (line.run.empty()) {
    if (gives(line, "model") && gives(line, "init")) return;
    throw InputError(
        fmt::format("{} needs a trained model.\nGive a run's folder, or --model with --init.",
                    line.command->name));
  }
  for (const std::string_view name : {"model", "init", "classes", "loss"}) {
    if (!gives(line, name)) continue;
    throw InputError(fmt::format(
        "--{} does not go with the run {}, which has its own.\nGive either a run's folder, or "
        "--model with --init.",
        name, line.run.string()));
  }
}

/// The run's model and batch sizes, and for an evaluation without --data its validation set.
Layer inherit(const SavedRun& run, const CommandLine& line) {
  std::vector<std::string_view> names{"batch-size", "micro-batch", "data-dir", "input-key"};
  if (line.command->id == in_eval) names.insert(names.end(), {"seed", "label-key"});
  if (line.command->id == in_eval && !gives(line, "data")) {
    names.insert(names.end(), {"data", "labels", "val-data", "val-labels", "val-split", "format",
                               "separator", "decimal", "header", "shard-by", "skip-bad"});
  }
  Layer layer = run.model;
  for (const std::string_view name : names) {
    const auto found = run.training.find(find_option(name));
    if (found != run.training.end()) layer.insert(*found);
  }
  return layer;
}

Resolved resolve_use(const CommandLine& line, std::optional<data::Encoding>& encoding) {
  check_choice_of_model(line);
  const bool has_own_data = line.command->id == in_eval && !line.run.empty();
  if (find_option("data")->applies_to(line.command->id) && !has_own_data && !gives(line, "data")) {
    throw InputError(fmt::format("{} has no examples.\nGive --data.", line.command->name));
  }
  if (line.run.empty()) return resolve(line);
  if (gives(line, "labels") && !gives(line, "data")) {
    throw InputError("--labels has no examples.\nGive their file with --data.");
  }
  const SavedRun run = read_run(line.run);
  if (has_own_data && !gives(line, "data") && !gives(line, "val-split") && !run.validated) {
    throw InputError(
        fmt::format("the run {} had no validation set.\nGive one with --data.", line.run.string()));
  }
  encoding = run.encoding;
  return resolve(line, inherit(run, line));
}

StrategyOptions quiet_strategy(Communicator& communicator, const Resolved& resolved) {
  require_same_options(communicator, resolved.values);
  StrategyOptions options = strategy_options(resolved.settings);
  options.log = stderr;
  return options;
}

}  // namespace

TrainedModel::TrainedModel(Communicator& communicator, const CommandLine& line)
    : resolved_(resolve_use(line, encoding_)),
      strategy_(communicator, quiet_strategy(communicator, resolved_)) {
  for (const std::string& notice : resolved_.notices) strategy_.print(notice);
}

Predictor TrainedModel::load(const data::Source& source) {
  for (const std::string& note : source.notes()) strategy_.print(note);
  return load(source.fields().front().shape);
}

Predictor TrainedModel::load(const Shape& input) {
  models::Task task = task_of(resolved_);
  task.input = settings().language_model || !encoding_ ? input : encoding_->input;
  if (!task.classes) {
    // Any class count serves to find the head's variables.
    task.classes = resolved_.architecture.standard_classes().value_or(2);
    task.classes = stored_classes(strategy_, resolved_.architecture.model(task), settings().init)
                       .value_or(*task.classes);
  }
  return {strategy_,
          resolved_.architecture.model(task),
          {.weights = settings().init,
           .micro_batch = settings().micro_batch,
           .skip_bad = settings().skip_bad}};
}

LocalPredictor load_run(const std::filesystem::path& folder, const LocalOptions& options,
                        const std::vector<OwnModel>& models) {
  if (std::error_code ignored; std::filesystem::exists(folder / "model.safetensors", ignored) &&
                               !std::filesystem::exists(folder / "model.json", ignored)) {
    throw InputError(
        fmt::format("{} has no model.json, which train_app writes.\nFor a run of `fit`, use "
                    "LocalPredictor(model, folder).",
                    folder.string()));
  }
  SavedRun run = read_run(folder);
  const CommandLine line{.program = program_of("this program", models),
                         .command = &*std::ranges::find(commands, in_predict, &Command::id)};
  const Resolved resolved = resolve(line, run.model);
  models::Task task = task_of(resolved);
  task.input = run.encoding.input;
  run.encoding.transforms = evaluation_transforms(resolved.settings).to_string();
  return {resolved.architecture.model(task), io::read_safetensors(resolved.settings.init),
          run.encoding, options};
}

const Tensor& logits_in(const TensorMap& outputs) {
  if (const auto found = outputs.find("logits"); found != outputs.end()) return found->second;
  throw InputError(
      "the model has no output \"logits\".\nGive its answers that name with Graph::output.");
}

void print_result(std::string_view text) {
  if (!(std::cout << text << std::flush)) throw Error("cannot write to the standard output");
}

}  // namespace lockstep::app
