#include "app/trained_model.hpp"

#include <algorithm>
#include <system_error>
#include <utility>

#include <fmt/core.h>

#include <lockstep/app/runs.hpp>
#include <lockstep/train/saved_weights.hpp>

#include "app/commands.hpp"
#include "app/data/reading.hpp"
#include "app/pretrained.hpp"
#include "app/saved_run.hpp"
#include "app/wiring.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;

StrategyOptions quiet_strategy(Communicator& communicator, const Resolved& resolved) {
  require_same_options(communicator, resolved.values);
  StrategyOptions options = strategy_options(resolved.settings);
  options.log = stderr;
  return options;
}

/// Weights alone have no names, so the data's classes are numbered in their order. That is wrong
/// from the first one that is missing.
void require_all_classes(const data::Source& source, std::int64_t trained) {
  const std::int64_t named = std::ssize(source.encoding().classes);
  if (named == 0 || named == trained) return;
  throw InputError(fmt::format(
      "{} names {} classes, and the weights have {}, so their numbers cannot be matched.\nGive the "
      "run's folder in place of --model and --init, or data with all of the classes.",
      source.name(), named, trained));
}

}  // namespace

TrainedModel::TrainedModel(Communicator& communicator, const CommandLine& line)
    : choice_(choose_model(communicator, line)),
      strategy_(communicator, quiet_strategy(communicator, choice_.resolved)) {
  for (const std::string& notice : resolved().notices) strategy_.print(notice);
}

Meaning TrainedModel::meaning(const data::Source& source) const {
  return {.loss = named(losses, settings().loss).value,
          .encoding = encoding() ? *encoding() : source.encoding()};
}

Predictor TrainedModel::load(const data::Source& source) {
  for (const std::string& note : source.notes()) strategy_.print(note);
  require_pixels(resolved(), source);
  const models::Task task = task_for(source.fields().front().shape);
  if (!encoding()) require_all_classes(source, task.classes.value_or(0));
  return load(task);
}

models::Task TrainedModel::task_for(const Shape& input) const {
  const models::Architecture& architecture = resolved().architecture;
  models::Task task = task_of(resolved(), encoding().value_or(data::Encoding()));
  task.input = settings().language_model || !encoding() ? input : encoding()->input;
  if (!task.classes && !task.objective.label_scales.empty()) {
    task.classes = std::ssize(task.objective.label_scales);
  } else if (!task.classes) {
    // Any class count serves to find the head's variables.
    task.classes = architecture.standard_classes().value_or(2);
    task.classes = stored_classes(strategy_, architecture.model(task), settings().init)
                       .value_or(*task.classes);
  }
  return task;
}

Predictor TrainedModel::load(const models::Task& task) {
  const Model model = resolved().architecture.model(task);
  const PredictorOptions options{.weights = settings().init,
                                 .micro_batch = settings().micro_batch,
                                 .skip_bad = settings().skip_bad};
  if (!choice_.variables) return {strategy_, model, options};
  return {strategy_, model, std::move(*choice_.variables), options};
}

LocalPredictor load_run(const fs::path& folder, const LocalOptions& options,
                        const std::vector<OwnModel>& models) {
  if (std::error_code ignored; !fs::exists(folder / "model.json", ignored)) {
    if (!fs::exists(folder / "model.safetensors", ignored)) reject_folder(folder);
    throw InputError(
        fmt::format("{} has no model.json, which train_app writes.\nFor a run of `fit`, use "
                    "LocalPredictor(model, folder).",
                    folder.string()));
  }
  SavedRun run = read_run(folder);
  const CommandLine line{.program = program_of("this program", models),
                         .command = &*std::ranges::find(commands, in_predict, &Command::id)};
  const Resolved resolved = resolve(line, run.model);
  models::Task task = task_of(resolved, run.encoding);
  task.input = run.encoding.input;
  run.encoding.transforms = evaluation_transforms(resolved.settings).to_string();
  return {resolved.architecture.model(task), read_saved_weights(folder).variables, run.encoding,
          options};
}

const Tensor& logits_in(const TensorMap& outputs) {
  if (const auto found = outputs.find("logits"); found != outputs.end()) return found->second;
  throw InputError(
      "the model has no output \"logits\".\nGive its answers that name with Graph::output.");
}

}  // namespace lockstep::app
