// Weights that start from a run have seen its training set, so validation must not have those
// examples either.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "app/data/inputs.hpp"
#include "app/runs/finding.hpp"
#include "app/saved_run.hpp"

namespace lockstep::app {

/// How to open the data of the run that --init names.
struct ParentData {
  std::filesystem::path run;
  Resolved resolved;
  History history;
  std::optional<std::uint64_t> validation_fingerprint;

  /// Throws InputError if that run was trained on examples of `validation`, as far as its files
  /// still show. All ranks call it together.
  void require_unseen(Communicator& communicator, const Settings& settings,
                      const data::Source& validation) const;
};

/// Empty if the run has not recorded its options, or this program cannot follow them.
std::optional<ParentData> find_parent_data(const Program& program, const SharedRun& parent,
                                           const SavedRun& run);

}  // namespace lockstep::app
