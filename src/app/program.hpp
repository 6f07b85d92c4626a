// What sets a user's program apart from train_app: its name, and its models.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/app/app.hpp>

#include "app/catalog.hpp"

namespace lockstep::app {

struct Program {
  /// What --help and messages call it.
  std::string name = "train_app";
  /// The first is the default of --model.
  std::vector<ModelEntry> own_models;

  /// Its own, and then the built-in ones.
  std::vector<ModelEntry> models() const;
  /// Null unless it is one of its own.
  const ModelEntry* find_own(std::string_view model) const;
};

/// Borrows the models' names and recipes. Throws InputError for a mistake in either.
Program program_of(std::string name, std::span<const OwnModel> models);

}  // namespace lockstep::app
