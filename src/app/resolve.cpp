#include "app/resolve.hpp"

#include <algorithm>
#include <initializer_list>
#include <sstream>
#include <system_error>

#include <fmt/ranges.h>

#include "app/catalog.hpp"
#include "app/config_file.hpp"
#include "app/data/reading.hpp"
#include "app/language.hpp"
#include "core/text.hpp"

namespace lockstep::app {
namespace {

Layer layer_of(const Defaults& defaults) {
  Layer layer;
  for (const auto& [name, text] : defaults) {
    const Option* const option = find_option(name);
    const std::optional<Value> value = option != nullptr ? parse(*option, text) : std::nullopt;
    if (!value) throw Error(fmt::format("a recipe has the invalid option --{} {}", name, text));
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

/// Later layers win, also over an earlier layer's value for their rival.
Layer merge(std::initializer_list<Layer> layers) {
  Layer merged;
  for (const Layer& layer : layers) {
    for (const auto& [option, value] : layer) {
      merged.erase(find_option(option->rival));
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

/// `of_run` says that a run's folder names the model, and not the user.
models::Architecture architecture_of(const Program& program, const std::filesystem::path& model,
                                     bool of_run) {
  const ModelEntry* const own = program.find_own(model.string());
  if (own != nullptr && own->architecture) return *own->architecture;
  if (auto built_in = models::Architecture::built_in(model.string())) return *std::move(built_in);
  if (of_run && !model.has_extension()) {
    throw InputError(
        fmt::format("the run's model is {}, which {} does not have.\nIt is written in C++, so use "
                    "the program that trained it.",
                    model.string(), program.name));
  }
  if (std::error_code ignored; model.has_extension() || std::filesystem::exists(model, ignored)) {
    return models::Architecture::read(model);
  }
  const std::vector<std::string_view> names = names_of(program.models());
  const auto meant =
      closest(model.filename().string(), std::vector<std::string>(names.begin(), names.end()));
  throw InputError(fmt::format(
      "--model {} is neither a built-in model nor a file.\n{}", model.string(),
      meant ? fmt::format("Did you mean {}?", *meant)
            : fmt::format("Give {} or FILE.toml.\nA model in C++ needs the program that has it.",
                          fmt::join(names, ", "))));
}

/// The default model takes images, which a table's rows are not.
bool wants_mlp(const Settings& given) {
  return given.input_shape.empty() && find_dataset(given) == nullptr &&
         are_tables(given, given.data);
}

/// What the chosen optimizer, model and data set bring with them.
Layer recipe_for(const Settings& chosen, const ModelEntry& model) {
  const Recipe& recipe =
      model.fine_tuning && !chosen.init.empty() ? *model.fine_tuning : model.recipe;
  const OptimizerEntry& optimizer =
      named(built_in_optimizers(), chosen.optimizer.empty() ? recipe.optimizer : chosen.optimizer);
  const DatasetEntry* const dataset = find_dataset(chosen);
  return merge({layer_of({{"optimizer", optimizer.name}}), layer_of(optimizer.defaults),
                layer_of(recipe.general),
                optimizer.name == recipe.optimizer ? layer_of(recipe.tuning) : Layer(),
                dataset != nullptr ? layer_of(dataset->defaults) : Layer()});
}

/// A line for each option that ranks must agree on. Hosts may keep a file in different folders.
std::string describe_job(const Layer& values) {
  const bool hosts_differ = settings_of(values).shard_by == "host";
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

/// Takes out the options that have no effect. They must not count, or config.toml would not repeat
/// the run.
void drop_idle_options(Resolved& resolved) {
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

}  // namespace

void Resolved::settle(std::string_view name, const Value& value) {
  values = merge({values, Layer{{find_option(name), value}}});
  settings = settings_of(values, settings.language_model);
}

CommandLine with_config_read(CommandLine line) {
  const std::filesystem::path config = settings_of(line.options).config;
  if (config.empty() || line.has_read_config) return line;
  // A file that a full disk or a failed script left empty would train the default model.
  if (std::error_code ignored; std::filesystem::file_size(config, ignored) == 0) {
    throw InputError(
        fmt::format("{} is empty.\nWrite its options, or leave --config out.", config.string()));
  }
  line.options = merge({read_config(config), line.options});
  line.has_read_config = true;
  return line;
}

Resolved resolve(const CommandLine& line, const Layer& inherited) {
  const Layer given = with_config_read(line).options;
  Layer chosen = merge({inherited, given});
  const Program& program = line.program;
  const Option* const names_model = find_option("model");
  if (!program.own_models.empty()) {
    chosen.try_emplace(names_model, std::string(program.own_models.front().name));
  } else if (!chosen.contains(names_model) && wants_mlp(settings_of(chosen))) {
    chosen[names_model] = std::string("mlp");
  }
  const Settings choices = settings_of(merge({fallbacks(), chosen}));

  Resolved resolved{
      .architecture = architecture_of(program, choices.model, inherited.contains(names_model)),
      .given = given};
  const ModelEntry* const own = program.find_own(choices.model.string());
  const ModelEntry& model = own != nullptr ? *own : entry_for(resolved.architecture);
  Layer defaults = merge({fallbacks(), recipe_for(choices, model)});
  std::erase_if(defaults,
                [&](const auto& entry) { return !entry.first->applies_to(line.command->id); });
  resolved.values = merge({defaults, chosen});
  drop_idle_options(resolved);

  const Settings& settings = resolved.settings;
  if (settings.language_model) settle_language(resolved);
  if (model.tokens_at_once > 0 && !chosen.contains(find_option("micro-batch"))) {
    resolved.settle("micro-batch",
                    std::max<std::int64_t>(model.tokens_at_once / settings.context, 1));
  }
  // A recipe's least rate keeps its ratio to the peak, which could otherwise fall below it.
  if (settings.min_lr > 0 && !resolved.was_given("min-lr")) {
    resolved.settle("min-lr", settings.min_lr * (settings.lr / settings_of(defaults).lr));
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
      throw InputError(
          fmt::format("rank 0 has {}, but rank {} has {}.\nGive all ranks the same options.", ours,
                      rank, theirs));
    }
  }
}

}  // namespace lockstep::app
