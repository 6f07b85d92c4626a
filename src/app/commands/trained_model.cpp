// Chooses the weights that eval, predict and generate use, takes from their run what it says about
// the data, and loads the model. `load_run` does the same for a C++ caller.

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include <lockstep/app/runs.hpp>
#include <lockstep/io/safetensors.hpp>
#include <lockstep/models/torch_module.hpp>
#include <lockstep/train/saved_weights.hpp>

#include "app/adapters.hpp"
#include "app/commands.hpp"
#include "app/config_file.hpp"
#include "app/language.hpp"
#include "app/pretrained.hpp"
#include "checkpoint/initial_weights.hpp"
#include "core/fail.hpp"

namespace lockstep::app {
namespace {

namespace fs = std::filesystem;

/// Throws the InputError for a folder that holds no run of train_app.
[[noreturn]] void reject_folder(const fs::path& folder) {
  if (is_present(folder / "run.json")) {
    reject("{} has no model.json.\nGive --model, and its model.safetensors with --init.",
           folder.string());
  }
  if (is_present(folder / "config.json")) {
    reject("{0} is a model's folder, and no run's.\nGive it as --model {0}.", folder.string());
  }
  reject("{} is not a run's folder.\nGive the folder that training saved, or --model with --init.",
         folder.string());
}

void refuse_second_model(const CommandLine& line) {
  for (const Option* option : all_options()) {
    if (line.run.empty() || !option->has(defines_model) || !line.options.contains(option)) continue;
    reject(
        "--{} does not go with the run {}, which has its own.\nGive either a run's folder, or "
        "--model with --init.",
        option->name, line.run.string());
  }
}

void require_data(const CommandLine& line) {
  if (!find_option("data")->applies_to(line.command->id) || line.options.has("data")) return;
  reject("{} has no examples.\nGive --data.", line.command->name);
}

/// Returns the run that RUN or --init names, if any.
std::optional<RunPath> run_of(const CommandLine& line) {
  const fs::path path = line.run.empty() ? fs::path(line.options.get("init")) : line.run;
  std::optional<RunPath> run = find_run(path);
  if (!run && !line.run.empty()) reject_folder(line.run);
  if (line.options.has("checkpoint") && (!run || run->names_weights())) {
    reject(
        "--checkpoint chooses among the weights of a run.\nGive the run's folder, and no file of "
        "weights.");
  }
  return run;
}

/// Without --data, or with --val-split, `eval` scores the run's own validation set.
bool scores_own_split(const CommandLine& line) {
  return line.command->id == in_eval &&
         (!line.options.has("data") || line.options.get<double>("val-split") > 0);
}

/// Another share, or another seed, would hold out examples that the run was trained on.
void require_same_draw(const CommandLine& line, const fs::path& run, const Layer& training) {
  const bool is_random = training.get<double>("val-split") > 0;
  for (const std::string_view name : {"val-split", "seed"}) {
    if (!line.options.has(name) || training.empty() || (name == "seed" && !is_random)) continue;
    const Value& value = line.options.at(find_option(name));
    const auto own = training.find(find_option(name));
    if (own != training.end() && own->second == value) continue;
    reject("--{} {} would not hold out the validation set of {}, which had {}.\nLeave it out.",
           name, format_value(value), run.string(),
           own != training.end() ? fmt::format("--{} {}", name, format_value(own->second))
                                 : fmt::format("no --{}", name));
  }
}

RecordedSplit recorded_split(const SharedRun& folder, const SavedRun& run) {
  const std::optional<std::uint64_t> fingerprint = read_validation_fingerprint(folder.path());
  if (!fingerprint) {
    reject("the run {} had no validation set.\nGive one with --data.", folder.name().string());
  }
  return {folder.name(), *fingerprint, run.split_digest.value_or("")};
}

/// Returns the options that a command takes from its run: the model, those declared as inherited,
/// and, to score the run's validation set, all that say how to read it.
Layer inherit_for_inference(const SavedRun& run, const Layer& training, const CommandLine& line) {
  Layer layer = run.model;
  for (const auto& [option, value] : training) {
    const bool names_files = option->kind() == Kind::path || option->kind() == Kind::paths;
    const bool opens_split = scores_own_split(line) && option->has(reads_data) &&
                             !(names_files && line.options.has("data"));
    // `predict` reads a language model's completions too.
    const bool is_of_language =
        option->name == "base" || (option->name == "label-key" && run.model.has("context"));
    if (opens_split || is_of_language || (option->inherited_by & line.command->id) != 0)
      layer.emplace(option, value);
  }
  // If the user gives --model, errors must not say that the model is the run's.
  for (const char* name : {"model", "eval-model"}) {
    if (line.options.has("model")) layer.erase(find_option(name));
  }
  return with_given_base(std::move(layer), line.options);
}

std::vector<fs::path> inputs_of(const fs::path& run, const Layer& training) {
  std::vector<fs::path> inputs{run / "checkpoints"};
  for (const char* name :
       {"config.toml", "encoding.json", "metrics.jsonl", "model.json", "model.safetensors",
        "model.toml", "model.pt2", "eval-model.pt2", "run.json", "summary.json"}) {
    inputs.push_back(run / name);
  }
  using Texts = std::vector<std::string>;
  for (const Texts& paths : {training.get<Texts>("data"), training.get<Texts>("val-data"),
                             Texts{training.get("labels"), training.get("val-labels")}}) {
    inputs.insert(inputs.end(), paths.begin(), paths.end());
  }
  return inputs;
}

StrategyOptions quiet_strategy(Communicator& communicator, const Resolved& resolved) {
  require_same_options(communicator, resolved.values);
  StrategyOptions options = strategy_options(resolved.settings);
  options.log = stderr;
  return options;
}

/// Weights without a run have no class names, so the data's classes are numbered in their order. If
/// one is missing from the data, all later numbers would be wrong.
void require_all_classes(const data::Source& source, std::int64_t trained) {
  const std::int64_t named = std::ssize(source.encoding().classes);
  if (named == 0 || named == trained) return;
  reject(
      "{} names {} classes, and the weights have {}, so their numbers cannot be matched.\nGive the "
      "run's folder in place of --model and --init, or data with all of the classes.",
      source.name(), named, trained);
}

}  // namespace

ModelChoice choose_model(Communicator& communicator, CommandLine line) {
  refuse_second_model(line);
  line = with_folders_read(communicator, std::move(line));
  const std::optional<RunPath> path = communicator.rank() == 0 ? run_of(line) : std::nullopt;
  const SharedRun folder(communicator, path ? path->folder : fs::path());
  if (!folder) {
    const bool has_weights = is_torch_file(line.options.get("model")) ||
                             with_folder_options(line.options, line).has("init");
    if (!line.options.has("model") || !has_weights) {
      reject(
          "{} needs a trained model.\nGive a run's folder before the options, or --model with "
          "--init.",
          line.command->name);
    }
    require_data(line);
    Resolved resolved = resolve_together(communicator, line);
    apply_pretrained_config(communicator, line, resolved);
    ModelChoice choice{.resolved = std::move(resolved)};
    if (choice.resolved.settings.init.empty()) {
      const bool is_root = communicator.rank() == 0;
      choice.weights =
          is_root ? choice.resolved.architecture.torch_module()->state_dict() : TensorMap();
    }
    return choice;
  }

  const SavedRun run = read_run(folder.path());
  if (!run.model.has("model") && !line.options.has("model")) reject_folder(folder.name());
  const Layer training = read_training_options(folder.path());
  if (line.command->id != in_eval || training.empty()) require_data(line);
  if (line.options.has("labels") && !line.options.has("data")) {
    reject("--labels has no examples.\nGive their file with --data.");
  }
  SavedWeights weights;
  if (path) weights = path->read_weights(line.options.get("checkpoint"));
  line.options.set("init", communicator.broadcast_text(weights.file.string()));
  require_same_channels(line.options, training);
  std::optional<RecordedSplit> split;
  const bool is_own_split = scores_own_split(line);
  if (is_own_split) {
    require_same_draw(line, folder.name(), training);
    split = recorded_split(folder, run);
    if (run.model.has("context"))
      line.options.try_emplace(find_option("context"), run.model.at(find_option("context")));
  }
  Resolved resolved =
      resolve_together(communicator, line, inherit_for_inference(run, training, line));
  with_weights_on_rank_0(communicator, [&] { run.require_base(resolved.settings.base); });
  if (weights.file != folder.name() / "model.safetensors") {
    resolved.notices.push_back("using " + resolved.settings.init.string());
  }
  return {.resolved = std::move(resolved),
          .history = run.history(is_own_split),
          .split = std::move(split),
          .run_inputs = inputs_of(folder.name(), training),
          .weights = std::move(weights.variables)};
}

TensorMap ModelChoice::take_saved_weights() {
  return weights ? std::exchange(*weights, {}) : io::read_weights(resolved.settings.init);
}

TensorMap ModelChoice::take_merged_weights(const Model& model) {
  const Settings& settings = resolved.settings;
  try {
    return merge_lora(model, lora_options(settings), take_saved_weights(), settings.init.string());
  } catch (const InputError& error) {
    rethrow_with_layers(error, resolved);
  }
}

std::string OutputSchema::name_of(std::size_t output) const {
  if (output < encoding.classes.size()) return encoding.classes[output];
  const bool is_named = output < encoding.targets.size() && !encoding.targets[output].name.empty();
  return is_named ? encoding.targets[output].name : std::to_string(output);
}

TrainedModel::TrainedModel(Communicator& communicator, const CommandLine& line)
    : choice_(choose_model(communicator, line)),
      strategy_(communicator, quiet_strategy(communicator, choice_.resolved)) {
  for (const std::string& notice : resolved().notices) strategy_.print(notice);
  // A run has a context of its own.
  if (!encoding()) fit_context_to_data(communicator, choice_.resolved);
}

OutputSchema TrainedModel::schema(const data::Source& source) const {
  OutputSchema schema{.loss = settings().loss,
                      .encoding = encoding() ? *encoding() : source.encoding()};
  // Labels such as those of tokens are rows of classes, and no field.
  const models::TorchModule* module = resolved().architecture.torch_module();
  std::optional<data::LabelField>& field = schema.encoding.field;
  if (module != nullptr && field && schema.loss == models::Loss::cross_entropy &&
      module->has_classes_last(module->output_shape(), field->shape)) {
    field.reset();
  }
  return schema;
}

Predictor TrainedModel::load(const Shape& input, std::int64_t cache, bool loads_again) {
  models::Task task = task_for({.input = input}, /*has_labels=*/false);
  task.cache = cache;
  return load(task, loads_again);
}

Predictor TrainedModel::load(const data::Source& source) {
  for (const std::string& note : source.notes()) strategy_.print(note);
  require_pixels(resolved(), source);
  models::Task task = task_for(source.encoding(), source.fields().back().name == "label");
  task.packed = settings().language_model && is_packed(source);
  if (!encoding()) require_all_classes(source, task.classes.value_or(0));
  return load(task);
}

models::Task TrainedModel::task_for(const data::Encoding& given, bool has_labels) const {
  const models::Architecture& architecture = resolved().architecture;
  models::Task task = task_of(resolved(), encoding().value_or(given));
  if (settings().language_model) task.input = given.input;
  task.labels_unknown = !has_labels && !encoding();
  if (!task.classes && !task.objective.label_scales.empty()) {
    task.classes = std::ssize(task.objective.label_scales);
  } else if (!task.classes && architecture.torch_module() == nullptr) {
    // A model with any class count shows the names of the head's parameters, whose stored shape has
    // the real count.
    task.classes = architecture.standard_classes().value_or(2);
    task.classes = stored_classes(strategy_, architecture.model(task), settings().init)
                       .value_or(*task.classes);
  }
  return task;
}

Predictor TrainedModel::load(const models::Task& task, bool loads_again) {
  const Model model = resolved().architecture.model(task);
  const PredictorOptions options{.weights = settings().init,
                                 .micro_batch = settings().micro_batch,
                                 .skip_bad = settings().skip_bad,
                                 .seed = static_cast<std::uint64_t>(settings().seed)};
  if (settings().lora > 0 && !std::exchange(is_merged_, true)) {
    TensorMap merged;
    with_weights_on_rank_0(strategy_.communicator(),
                           [&] { merged = choice_.take_merged_weights(model); });
    choice_.weights = std::move(merged);
  }
  if (!choice_.weights) return {strategy_, model, options};
  if (loads_again) return {strategy_, model, *choice_.weights, options};
  return {strategy_, model, std::move(*choice_.weights), options};
}

LocalPredictor load_run(const fs::path& folder, const LocalOptions& options,
                        const std::vector<OwnModel>& models) {
  if (!is_present(folder / "model.json")) {
    if (!is_present(folder / "model.safetensors")) reject_folder(folder);
    reject(
        "{} has no model.json, which train_app writes.\nFor a run of `fit`, use "
        "LocalPredictor(model, folder).",
        folder.string());
  }
  SavedRun run = read_run(folder);
  const CommandLine line{.program = program_of("this program", models),
                         .command = &*std::ranges::find(commands, in_predict, &Command::id)};
  if (run.model.has("lora")) run.model.set("base", read_training_options(folder).get("base"));
  const Resolved resolved = resolve(line, run.model);
  run.require_base(resolved.settings.base);
  const Model model = resolved.architecture.model(task_of(resolved, run.encoding));
  run.encoding.transforms = evaluation_transforms(resolved.settings).to_string();
  TensorMap weights = read_saved_weights(folder).variables;
  if (run.model.has("lora"))
    weights = merge_lora(model, lora_options(resolved.settings), std::move(weights));
  return {model, std::move(weights), run.encoding, options};
}

const Tensor& logits_in(const TensorMap& outputs) {
  if (const auto found = outputs.find("logits"); found != outputs.end()) return found->second;
  reject("the model has no output \"logits\".\nGive its answers that name with Graph::output.");
}

}  // namespace lockstep::app
