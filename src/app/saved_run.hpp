// What a run keeps besides its weights, so that it can be used after the originals are gone.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "app/resolve.hpp"

namespace lockstep::app {

/// config.toml, model.json, and copies of the model file and the tokenizer, by name. `fit` adds
/// encoding.json.
std::map<std::string, std::string> files_to_keep(const Resolved& resolved, const models::Task& task,
                                                 const data::Encoding& encoding,
                                                 const std::string& split_digest);

struct SavedRun {
  /// The options that give the trained model, with paths into the run's folder. Of a run that
  /// train_app did not write, only the transforms are known.
  Layer model;
  /// How the training data became numbers.
  data::Encoding encoding;
  /// What `digest_of_split` gave when the run began. A run of release 0.1.0 has none.
  std::optional<std::string> split_digest;

  /// The value of an option in `model`, or null.
  const Value* find(std::string_view name) const;
};

/// Reads a folder that has a model.json or an encoding.json. Throws InputError.
SavedRun read_run(const std::filesystem::path& folder);

/// The options that the run was trained with. Empty if it has no config.toml.
Layer read_training_options(const std::filesystem::path& folder);

/// Those of a run's files that are no weights and no logs, by name, as far as it has them.
std::map<std::string, std::string> read_run_files(const std::filesystem::path& folder);

}  // namespace lockstep::app
