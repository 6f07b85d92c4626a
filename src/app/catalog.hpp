// The models, data sets and optimizers that options can name, each with the defaults that it
// brings. A new one is one more entry in catalog.cpp.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <lockstep/app/app.hpp>
#include <lockstep/app/embed.hpp>
#include <lockstep/data/datasets.hpp>
#include <lockstep/models/model_file.hpp>

#include "app/settings.hpp"

namespace lockstep::app {

/// Options' names and values, as they would be typed.
using Defaults = std::vector<std::pair<std::string_view, std::string_view>>;

/// The options with which a model trains well.
struct Recipe {
  Defaults general;
  std::string_view optimizer;
  /// Options that suit only that optimizer. They are dropped when the user chooses another.
  Defaults tuning;
};

struct ModelEntry {
  std::string_view name;
  Recipe recipe;
  /// Replaces the recipe when --init gives pretrained weights.
  std::optional<Recipe> fine_tuning;
  /// If not 0, the default micro-batch is the number of examples that hold this many tokens.
  std::int64_t tokens_at_once = 0;
  /// Set for a program's own models. `Architecture::built_in` finds the others by name.
  std::optional<models::Architecture> architecture;
};

struct DatasetEntry {
  std::string_view name;
  std::string_view help;
  /// These win over the model's recipe.
  Defaults defaults;
  /// Whether it generates examples with the fields that `open` is given. Others ignore those
  /// fields.
  bool fits_any_model = false;
  data::Split (*open)(const Settings&, const std::vector<data::Field>&);
};

struct OptimizerEntry {
  std::string_view name;
  OptimizerKind value;
  /// The model's recipe wins over these.
  Defaults defaults;
  /// Another optimizer, whose tuning in a recipe suits this one too.
  std::string_view tuned_like = {};
};

std::span<const ModelEntry> built_in_models();
std::span<const DatasetEntry> built_in_datasets();
std::span<const OptimizerEntry> built_in_optimizers();

/// Returns the entry of the architecture's family, or else a general one for its kind of model.
const ModelEntry& entry_for(const models::Architecture& architecture);

/// Whether transformers has a class for the network, as it has for GPT-2, Llama and Qwen.
inline bool has_transformers_class(const models::Architecture& architecture) {
  return !architecture.hub_config().empty();
}

/// Whether the model is one that a config.json describes.
inline bool is_published(const models::Architecture& architecture) {
  return architecture.family().empty() && has_transformers_class(architecture);
}

/// These same networks take each token's position, which packed rows and a key-value cache need.
inline bool takes_packed_rows(const models::Architecture& architecture) {
  return has_transformers_class(architecture);
}
inline bool takes_cache(const models::Architecture& architecture) {
  return has_transformers_class(architecture);
}

/// The recipe of any model with --lora.
const Recipe& lora_recipe();

/// Returns NAME if the paths are own://NAME, a data set that the calling program gives.
std::optional<std::string> own_data_name(const data::Paths& paths);

/// Returns the built-in data set that --data names, or null if it names files. A program's own data
/// sets share one entry, which has no `open`.
const DatasetEntry* find_dataset(const Settings& settings);

/// What sets a program that calls `app::main` apart from train_app: its name, and its models.
struct Program {
  /// The program's name in --help and in messages.
  std::string name = "train_app";
  /// The first is the default of --model.
  std::vector<ModelEntry> own_models;
  OwnData own_data;

  /// Returns the program's own models, followed by the built-in ones.
  std::vector<ModelEntry> models() const;
  /// Returns null unless the model is one of the program's own.
  const ModelEntry* find_own(std::string_view model) const;
};

/// The result borrows the models' names and recipes. Throws InputError for a mistake in either.
Program program_of(std::string name, std::span<const OwnModel> models);

template <class Table>
std::vector<std::string> names_of(const Table& table) {
  std::vector<std::string> names;
  for (const auto& entry : table) names.emplace_back(entry.name);
  return names;
}

}  // namespace lockstep::app
