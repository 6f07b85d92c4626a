// What a run keeps besides its weights, so that it can be used after the originals are gone.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "app/resolve.hpp"

namespace lockstep::app {

/// config.toml, model.json, and copies of the model file and the tokenizer, by name. `fit` adds
/// encoding.json.
std::map<std::string, std::string> files_to_keep(const Resolved& resolved, const models::Task& task,
                                                 const data::Source& training);

struct SavedRun {
  /// The options that give the trained model, with paths into the run's folder.
  Layer model;
  /// How the training data became numbers.
  data::Encoding encoding;
  /// The examples in its last evaluation. Empty if it had no validation set.
  std::optional<std::int64_t> validated;
  /// What config.toml has.
  Layer training;
};

/// Throws InputError unless the folder holds a finished run of train_app.
SavedRun read_run(const std::filesystem::path& folder);

}  // namespace lockstep::app
