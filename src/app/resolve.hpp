// Resolves the options of a command: what the user gave, completed by recipes and defaults.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/collectives/communicator.hpp>
#include <lockstep/data/text.hpp>
#include <lockstep/models/model_file.hpp>

#include "app/command_line.hpp"

namespace lockstep::app {

struct Resolved {
  models::Architecture architecture;
  Settings settings;
  /// A language model's context, tokenizer and vocabulary.
  data::TextOptions language;
  /// The options that have a value and an effect. `settings` holds the same values, typed.
  Layer values;
  /// What the user gave, on the command line or in its --config.
  Layer given;
  /// Lines for the user, such as one for each option that was given but has no effect.
  std::vector<std::string> notices;
  /// The normalization that the config files beside --init added to the transforms, if any.
  std::string pretrained_normalization;
  OwnData own_data;

  /// Gives an option a value that follows from others, and drops the option that it excludes.
  void derive(std::string_view name, const Value& value);
};

/// Returns the options over their defaults, for a command that has no model and so no recipe.
Settings settings_with_defaults(const Layer& options);

/// Adds the options of the line's --config, over which its own win. The file is read only once,
/// since it may be a pipe. Throws InputError.
CommandLine with_config_read(CommandLine line);

/// Lays the command line over its --config, what it inherits from a run, the recipes and the
/// defaults. Throws InputError.
Resolved resolve(const CommandLine& line, const Layer& inherited = {});
/// The same, but one rank lists the data's URLs for all. All ranks call it together.
Resolved resolve_together(Communicator& communicator, const CommandLine& line,
                          const Layer& inherited = {});

/// Throws InputError, naming the option and two ranks, unless all ranks have the same values.
void require_same_options(Communicator& communicator, const Layer& values);

/// Gives a large language model the micro-batch that its entry asks for.
void derive_micro_batch(Resolved& resolved, const ModelEntry& model);

/// Whether a path exists. One that cannot be reached counts as absent.
bool is_present(const std::filesystem::path& path);

/// Returns the folder of the files that go with --init, such as config.json and the tokenizer.
std::filesystem::path folder_of_weights(const std::filesystem::path& init);

// library_options.cpp and optimizers.cpp translate the resolved options into the library's structs.

StrategyOptions strategy_options(const Settings& settings);
LoraOptions lora_options(const Settings& settings);
TrainerOptions trainer_options(const Settings& settings);
/// Takes the settings that `with_scaled_rates` gives. Throws InputError for a mistake in a group.
optim::Optimizer optimizer_of(const Settings& settings);
/// Returns what the options and the encoding tell the model. It leaves open a number of classes
/// that only the labels show.
models::Task task_of(const Resolved& resolved, const data::Encoding& encoding);

/// Fits a warm-up that the user did not choose to the run's length, and gives --scale-lr one. Like
/// `schedule_of`, it throws InputError if an option counts epochs of endless data.
void fit_warmup_to_run(Resolved& resolved, const data::Source& source);
/// Returns the factor of --scale-lr.
double rate_scale(const Settings& settings);
/// Applies --scale-lr to the learning rates. config.toml keeps the unscaled ones.
Settings with_scaled_rates(Settings settings);
optim::Schedule schedule_of(const Settings& settings, const data::Source& source);

/// These two throw an InputError that names the option if its list has a mistake.
data::Transforms training_transforms(const Settings& settings);
data::Transforms evaluation_transforms(const Settings& settings);
/// The caller adds the format, the transforms, the ranks and what differs for validation data.
data::OpenOptions open_options(const Resolved& resolved);

}  // namespace lockstep::app
