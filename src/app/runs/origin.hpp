// What a training job takes over from runs: from the one in --out, which it resumes, and from the
// one whose weights --init names.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "app/data/inputs.hpp"
#include "app/runs/parent_data.hpp"
#include "app/saved_run.hpp"

namespace lockstep::app {

struct Origin {
  /// The options, with those that the runs supply.
  Resolved resolved;
  History history;
  /// The run that --init names, if it names one.
  std::optional<SavedRun> init;
  /// What that run was trained on, when a new run starts from it.
  std::optional<ParentData> init_data;

  /// For `TrainerOptions::init_classes`, where the model has so many outputs.
  std::vector<std::int64_t> init_classes(const data::Encoding& encoding,
                                         std::int64_t outputs) const;
};

/// All ranks call it together, and only rank 0 needs to see the runs. Throws InputError.
Origin find_origin(Communicator& communicator, CommandLine line);

}  // namespace lockstep::app
