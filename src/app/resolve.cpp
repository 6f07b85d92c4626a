// Merges the sources of options into one `Settings`. From the weakest to the strongest they are the
// defaults, the recipes, what a run hands down, the config file and the command line.
#include "app/resolve.hpp"

#include <algorithm>
#include <sstream>
#include <system_error>

#include <fmt/ranges.h>

#include <lockstep/core/spelling.hpp>
#include <lockstep/models/torch_module.hpp>

#include "app/catalog.hpp"
#include "app/config_file.hpp"
#include "app/language.hpp"
#include "core/fail.hpp"
#include "core/text.hpp"
#include "data/files/remote.hpp"
#include "io/file_system.hpp"

namespace lockstep::app {
namespace {

Layer layer_of(const Defaults& defaults) {
  Layer layer;
  for (const auto& [name, text] : defaults) {
    const Option* const option = find_option(name);
    const std::optional<Value> value = option != nullptr ? parse(*option, text) : std::nullopt;
    if (!value) fail("a recipe has the invalid option --{} {}", name, text);
    layer[option] = *value;
  }
  return layer;
}

Layer fallbacks() {
  Defaults defaults;
  for (const Option* option : all_options()) {
    if (!option->fallback.empty()) defaults.emplace_back(option->name, option->fallback);
  }
  return layer_of(defaults);
}

/// Later layers win. An option also removes the one that it excludes, as --steps does --epochs.
Layer merge(std::initializer_list<Layer> layers) {
  Layer merged;
  for (const Layer& layer : layers) {
    for (const auto& [option, value] : layer) {
      merged.erase(find_option(option->excludes));
      merged[option] = value;
    }
  }
  return merged;
}

Settings settings_of(const Layer& values, bool language_model = false) {
  Settings settings{.language_model = language_model};
  for (const auto& [option, value] : values) store(*option, value, settings);
  return settings;
}

/// `of_run` is true if the model's name comes from a run's folder, and not from the user.
models::Architecture architecture_of(const Program& program, const Settings& choices, bool of_run) {
  const std::filesystem::path& model = choices.model;
  if (is_torch_file(model)) {
    // Such a file does not say whether it predicts the next token, so the data does.
    const bool reads_text =
        choices.context > 0 || (find_dataset(choices) == nullptr && !choices.data.empty() &&
                                !format_of(choices, choices.data).arrays);
    return models::Architecture(models::TorchModule(model, choices.eval_model), reads_text);
  }
  const ModelEntry* const own = program.find_own(model.string());
  if (own != nullptr && own->architecture) return *own->architecture;
  if (auto built_in = models::Architecture::built_in(model.string())) return *std::move(built_in);
  if (of_run && !model.has_extension()) {
    reject(
        "the run's model is {}, which {} does not have.\nIt is written in C++, so use the program "
        "that trained it.",
        model.string(), program.name);
  }
  if (model.extension() == ".pt" || model.extension() == ".pth") {
    reject(
        "{} is from torch.save, which keeps no graph.\nWrite a .pt2 file with torch.export.save.",
        model.string());
  }
  if (is_present(model) || model.extension() == ".toml" || model.extension() == ".json") {
    return models::Architecture::read(model);
  }
  const std::vector<std::string> names = names_of(program.models());
  const auto meant = closest(model.filename().string(), names);
  reject(
      "--model {} is neither a built-in model nor a file.\n{}", model.string(),
      meant ? fmt::format("Did you mean {}?", *meant)
            : fmt::format("Give {}, FILE.toml or FILE.pt2.\nA model from Hugging Face must be "
                          "downloaded to a folder first. One in C++ needs the program that has it.",
                          fmt::join(names, ", ")));
}

/// The default model takes images, which a table's rows are not.
bool wants_mlp(const Settings& given) {
  return given.input_shape.empty() && find_dataset(given) == nullptr &&
         are_tables(given, given.data);
}

/// Returns the defaults that come with the chosen optimizer, model and data set.
Layer recipe_for(const Layer& chosen, const ModelEntry& model) {
  const Recipe& recipe = chosen.has("lora")                        ? lora_recipe()
                         : model.fine_tuning && chosen.has("init") ? *model.fine_tuning
                                                                   : model.recipe;
  const std::string name(chosen.has("optimizer") ? chosen.get("optimizer") : recipe.optimizer);
  const auto& optimizer = *std::ranges::find(built_in_optimizers(), name, &OptimizerEntry::name);
  const DatasetEntry* const dataset = find_dataset(settings_with_defaults(chosen));
  const bool is_tuned =
      recipe.optimizer == optimizer.name || recipe.optimizer == optimizer.tuned_like;
  return merge({layer_of({{"optimizer", optimizer.name}}), layer_of(optimizer.defaults),
                layer_of(recipe.general), is_tuned ? layer_of(recipe.tuning) : Layer(),
                dataset != nullptr ? layer_of(dataset->defaults) : Layer()});
}

/// Returns a line for each option that ranks must agree on. Hosts may keep a file in different
/// folders.
std::string describe_job(const Layer& values) {
  const bool hosts_differ = settings_of(values).shard_by == data::ShardBy::host;
  std::string lines;
  for (const Option* option : all_options()) {
    if (option->scope != Scope::job || (hosts_differ && option->kind() == Kind::paths)) continue;
    if (!values.contains(option)) {
      lines += fmt::format("no --{}\n", option->name);
      continue;
    }
    const Value value =
        with_paths(*option, values.at(option),
                   [](const std::filesystem::path& path) { return path.filename(); });
    lines += fmt::format("--{} {}\n", option->name, format_value(value));
  }
  return lines;
}

/// Removes the options that have no effect, so that they are neither saved nor compared on
/// resuming.
void drop_options_without_effect(Resolved& resolved) {
  const Settings all = settings_of(resolved.values, resolved.architecture.is_language_model());
  for (const Option* option : all_options()) {
    const Condition& condition = option->condition;
    if (condition.holds == nullptr || condition.holds(all)) continue;
    resolved.values.erase(option);
    if (resolved.given.contains(option)) {
      resolved.notices.push_back(
          fmt::format("note: --{} has no effect without {}", option->name, condition.wording));
    }
  }
  resolved.settings = settings_of(resolved.values, all.language_model);
}

void check_autoencoder(const Resolved& resolved) {
  for (const std::string_view name :
       {"labels", "val-labels", "label-key", "mask-key", "mask-nan"}) {
    if (!resolved.given.has(name)) continue;
    reject("an --autoencoder has no labels, so it takes no --{}.\nLeave one of the two out.", name);
  }
  if (resolved.settings.loss != models::Loss::cross_entropy) return;
  reject("an --autoencoder predicts numbers, and no classes.\nGive --loss mse, mae, huber or bce.");
}

/// A model file with several inputs names their arrays.
void derive_input_key(Resolved& resolved) {
  const std::vector<std::string>& names = resolved.architecture.input_names();
  if (names.size() < 2 || resolved.values.has("input-key")) return;
  if (find_dataset(resolved.settings) != nullptr) return;
  resolved.derive("input-key", fmt::to_string(fmt::join(names, ",")));
}

/// A module from PyTorch has its head already, and labels are taken as they are.
void derive_classes(Resolved& resolved) {
  const models::TorchModule* module = resolved.architecture.torch_module();
  if (module == nullptr || resolved.settings.loss != models::Loss::cross_entropy) return;
  const Shape output = squeezed(module->output_shape());
  if (output.rank() == 0) return;
  // The reader chooses between the two ends, once it has seen the labels' shape.
  const std::int64_t classes =
      resolved.settings.language_model ? output[-1] : std::max(output[0], output[-1]);
  if (resolved.given.has("classes") && resolved.settings.classes != output[0] &&
      resolved.settings.classes != output[-1]) {
    reject(
        "--classes is {}, and {} gives {}.\nGive the model another head in PyTorch, or leave "
        "--classes out.",
        resolved.settings.classes, module->path().string(), to_string(output));
  }
  resolved.derive("classes", classes);
}

void resolve_lora(Resolved& resolved) {
  const Settings& settings = resolved.settings;
  if (!settings.language_model || resolved.architecture.torch_module() != nullptr) {
    reject(
        "--lora is for language models that are built in, or in a folder or a TOML file, and {} is "
        "none.\nFor a module of PyTorch, add adapters with PEFT before you export it.",
        settings.model.string());
  }
  if (settings.base.empty()) {
    reject(
        "--lora needs pretrained weights.\nGive a model's folder as --model, or weights with "
        "--init.");
  }
  if (settings.lora_alpha == 0)
    resolved.derive("lora-alpha", 2.0 * static_cast<double>(settings.lora));
}

}  // namespace

void Resolved::derive(std::string_view name, const Value& value) {
  values = merge({values, Layer{{find_option(name), value}}});
  settings = settings_of(values, settings.language_model);
}

Settings settings_with_defaults(const Layer& options) {
  return settings_of(merge({fallbacks(), options}));
}

CommandLine with_config_read(CommandLine line) {
  const std::filesystem::path config = line.options.get("config");
  if (config.empty() || line.has_read_config) return line;
  // A file that a full disk or a failed script left empty would train the default model.
  if (std::error_code ignored; std::filesystem::file_size(config, ignored) == 0) {
    reject("{} is empty.\nWrite its options, or leave --config out.", config.string());
  }
  line.options = merge({read_config(config), line.options});
  line.has_read_config = true;
  return line;
}

Resolved resolve(const CommandLine& line, const Layer& inherited) {
  const Layer given = with_config_read(line).options;
  Layer chosen = with_folder_options(merge({inherited, given}), line);
  const Program& program = line.program;
  const Option* const names_model = find_option("model");
  if (!program.own_models.empty()) {
    chosen.try_emplace(names_model, std::string(program.own_models.front().name));
  } else if (!chosen.contains(names_model) && wants_mlp(settings_of(chosen))) {
    chosen[names_model] = std::string("mlp");
  }
  const Settings choices = settings_with_defaults(chosen);

  Resolved resolved{
      .architecture = architecture_of(program, choices, inherited.contains(names_model)),
      .given = given,
      .own_data = program.own_data};
  const ModelEntry* const own = program.find_own(choices.model.string());
  const ModelEntry& model = own != nullptr ? *own : entry_for(resolved.architecture);
  const bool reconstructs = choices.autoencoder && !resolved.architecture.is_language_model();
  Layer defaults = merge({fallbacks(), reconstructs ? layer_of({{"loss", "mse"}}) : Layer(),
                          recipe_for(chosen, model)});
  std::erase_if(defaults,
                [&](const auto& entry) { return !entry.first->applies_to(line.command->id); });
  resolved.values = merge({defaults, chosen});
  drop_options_without_effect(resolved);

  const Settings& settings = resolved.settings;
  if (settings.autoencoder) check_autoencoder(resolved);
  derive_input_key(resolved);
  derive_classes(resolved);
  if (settings.lora > 0) resolve_lora(resolved);
  if (settings.language_model) resolve_language(resolved);
  if (!chosen.has("micro-batch")) derive_micro_batch(resolved, model);
  // A recipe's --min-lr scales with the user's --lr, which could otherwise be the lower of the two.
  if (settings.min_lr > 0 && !resolved.given.has("min-lr")) {
    resolved.derive("min-lr", settings.min_lr * (settings.lr / settings_of(defaults).lr));
  }
  return resolved;
}

void require_same_options(Communicator& communicator, const Layer& values) {
  const std::vector<std::string> jobs = communicator.all_gather_text(describe_job(values));
  for (std::size_t rank = 1; rank < jobs.size(); ++rank) {
    std::istringstream first(jobs.front());
    std::istringstream other(jobs[rank]);
    for (std::string ours, theirs; std::getline(first, ours) && std::getline(other, theirs);) {
      if (ours == theirs) continue;
      reject("rank 0 has {}, but rank {} has {}.\nGive all ranks the same options.", ours, rank,
             theirs);
    }
  }
}

void derive_micro_batch(Resolved& resolved, const ModelEntry& model) {
  if (model.tokens_at_once == 0) return;
  resolved.derive("micro-batch",
                  std::max<std::int64_t>(model.tokens_at_once / resolved.settings.context, 1));
}

Resolved resolve_together(Communicator& communicator, const CommandLine& line,
                          const Layer& inherited) {
  const Settings chosen = settings_of(merge({inherited, with_config_read(line).options}));
  data::Paths paths{chosen.labels, chosen.val_labels};
  paths.insert(paths.end(), chosen.data.begin(), chosen.data.end());
  paths.insert(paths.end(), chosen.val_data.begin(), chosen.val_data.end());
  data::share_listings(paths, data::Peers::of(communicator));
  return resolve(line, inherited);
}

bool is_present(const std::filesystem::path& path) {
  return io::path_exists(path);
}

std::filesystem::path folder_of_weights(const std::filesystem::path& init) {
  if (io::is_folder(init)) return init;
  return init.has_parent_path() ? init.parent_path() : ".";
}

}  // namespace lockstep::app
