// Which weights eval, predict and generate use, and what their run says of the data.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include <lockstep/core/tensor.hpp>

#include "app/data/inputs.hpp"
#include "app/resolve.hpp"
#include "app/runs/split.hpp"

namespace lockstep::app {

/// What a command line and its run say of a trained model.
struct ModelChoice {
  Resolved resolved;
  History history;
  /// Where the command is to score the run's own validation set.
  std::optional<RecordedSplit> split;
  /// The files of the run, and the data that it was trained and validated on.
  std::vector<std::filesystem::path> run_inputs;
  /// A run's weights, which only rank 0 has. They are read at once, since a job may prune them.
  std::optional<TensorMap> variables;
};

/// From RUN, or from --model with --init, which may lie in a run too. All ranks call it together,
/// and only rank 0 needs to see the run. Throws InputError.
ModelChoice choose_model(Communicator& communicator, CommandLine line);

/// Throws the InputError for a folder that holds no run of train_app.
[[noreturn]] void reject_folder(const std::filesystem::path& folder);

}  // namespace lockstep::app
